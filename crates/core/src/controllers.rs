//! The parts of a cloud controller manager, which `--controllers` turns on and off.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Node,
    NodeLifecycle,
    Service,
    Route,
}

/// Each controller's name and its alias.
const NAMES: [(Controller, [&str; 2]); 4] = [
    (Controller::Node, ["cloud-node-controller", "cloud-node"]),
    (Controller::NodeLifecycle, ["cloud-node-lifecycle-controller", "cloud-node-lifecycle"]),
    (Controller::Service, ["service-lb-controller", "service"]),
    (Controller::Route, ["node-route-controller", "route"]),
];

/// The value of `--controllers`.
#[derive(Clone, Debug, Default)]
pub struct Controllers {
    has_star: bool,
    /// Each mention, and whether it turns the controller on.
    mentions: Vec<(Controller, bool)>,
}

impl Controllers {
    /// As in the Go library, the first mention decides, and `*` covers those with none.
    pub fn includes(&self, controller: Controller) -> bool {
        self.mentions
            .iter()
            .find(|(named, _)| *named == controller)
            .map_or(self.has_star, |&(_, is_on)| is_on)
    }
}

impl FromStr for Controllers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut controllers = Self::default();
        for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            if item == "*" {
                controllers.has_star = true;
                continue;
            }
            let name = item.strip_prefix('-').unwrap_or(item);
            let (controller, _) = NAMES.iter().find(|(_, names)| names.contains(&name)).ok_or_else(|| {
                format!(
                    "there is no controller {name:?}; there are {}",
                    NAMES.map(|(_, [_, alias])| alias).join(", ")
                )
            })?;
            controllers.mentions.push((*controller, name == item));
        }
        Ok(controllers)
    }
}
