fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=csi.proto");
    println!("cargo::rerun-if-changed=registration.proto");
    let files = protox::compile(["csi.proto", "registration.proto"], ["."])?;
    // What holds secrets gets no `Debug`, so no log line can print them.
    let messages = files.file.iter().flat_map(|file| &file.message_type);
    let with_secrets = messages.filter(|message| message.field.iter().any(|field| field.name() == "secrets"));
    let with_secrets: Vec<_> = with_secrets.map(|message| format!(".csi.v1.{}", message.name())).collect();
    tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        .skip_debug(with_secrets)
        .generate_default_stubs(true)
        .compile_fds(files)?;
    Ok(())
}
