//! Has a release linked in the order of `layout.ld`, which keeps most of the binary out of memory.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // GNU ld and LLD understand the script.
    let flags = variable("CARGO_ENCODED_RUSTFLAGS") + &variable("RUSTC_LINKER");
    let has_other_linker = ["mold", "gold", "wild", "zig"].iter().any(|linker| flags.contains(linker));
    if variable("PROFILE") == "release" && variable("CARGO_CFG_TARGET_OS") == "linux" && !has_other_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
