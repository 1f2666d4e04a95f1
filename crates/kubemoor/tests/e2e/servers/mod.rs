//! NodeGroups that make their own servers.

mod autoscaler;
mod cloud;
mod drain;
mod failures;
mod lifecycle;
mod ownership;
mod rig;
mod schema;

pub use self::cloud::Kind;
pub use self::rig::{GROUP, Rig, SECRET_WORDS, View};

/// Runs a test on each simulator, and after `also real` on real Nova too.
macro_rules! on_each {
    (also real: async fn $name:ident($kind:ident) $body:block) => {
        on_each!(@ $name, $kind, $body, #[tokio::test] #[ignore = "needs root: cargo xtask test --all"] async fn on_real_nova() { test(Kind::RealNova).await });
    };
    (async fn $name:ident($kind:ident) $body:block) => {
        on_each!(@ $name, $kind, $body,);
    };
    (@ $name:ident, $kind:ident, $body:block, $($more:item)?) => {
        mod $name {
            use super::*;

            async fn test($kind: Kind) $body

            #[tokio::test]
            async fn on_hetzner() {
                test(Kind::Hetzner).await;
            }

            #[tokio::test]
            async fn on_nova() {
                test(Kind::Nova).await;
            }

            #[tokio::test]
            async fn on_proxmox() {
                test(Kind::Proxmox).await;
            }

            $($more)?
        }
    };
}
use on_each;
