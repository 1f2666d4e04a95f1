//! The CSI controller on Hetzner and OpenStack, called as the sidecars call it, under the Go charts' role.

mod cinder;
mod cloud;
mod doctor;
mod hetzner;
mod real;
mod restored;
mod rig;
mod table;

pub use self::cloud::{Cloud, Kind};
pub use self::rig::{Rig, SIZE, Sidecar, block};

/// Makes a module with a test for each cloud, of a function that takes the cloud's [`Kind`].
macro_rules! on_both {
    ($(#[$attribute:meta])* async fn $name:ident($kind:ident) $body:block) => {
        mod $name {
            use super::*;

            async fn test($kind: Kind) $body

            #[tokio::test]
            $(#[$attribute])*
            async fn on_hetzner() {
                test(Kind::Hetzner).await;
            }

            #[tokio::test]
            $(#[$attribute])*
            async fn on_cinder() {
                test(Kind::Cinder).await;
            }
        }
    };
}
pub(crate) use on_both;
