//! The commands of `docs/guides`, as they stand there. A block that is fenced as `sh` is run by one of these tests.
//! One that needs something which is not here, such as a hypervisor, is fenced as `shell`.

mod backup;
mod install;
mod kubeadm;
mod links;
mod moving;
mod nodes;
mod restore;
mod shell;
mod stage;
mod taking_over;
mod upgrade;

use self::shell::Shell;
use self::stage::Stage;
use crate::harness::TestCluster;
use crate::install::{in_checkout, packed};

/// The guide's blocks in this language. It must have exactly `N`, so that a new one cannot go untested.
#[track_caller]
fn blocks<const N: usize>(guide: &str, language: &str) -> [String; N] {
    let text = std::fs::read_to_string(in_checkout(&format!("docs/guides/{guide}.md"))).unwrap();
    let opening = format!("\n```{language}\n");
    let fenced = text.split(&opening).skip(1).map(|rest| rest.split("\n```").next().unwrap());
    let blocks = Vec::from_iter(fenced.map(|block| format!("{block}\n")));
    blocks
        .try_into()
        .unwrap_or_else(|blocks: Vec<_>| panic!("{guide} has {} {language} blocks, not {N}", blocks.len()))
}

#[track_caller]
fn commands<const N: usize>(guide: &str) -> [String; N] {
    blocks(guide, "sh")
}
