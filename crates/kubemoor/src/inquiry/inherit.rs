//! The installed controller's settings, so that a cluster is judged by what it is meant to be.

use kubemoor_core::Settings;
use kubemoor_doctor::Installation;
use kubemoor_doctor::snapshot::Variable;
use kubemoor_support::config::Environment;

use crate::cli::{self, Command};
use crate::clouds::CloudKind;

/// Its flags under those that are given here, and the flags themselves. `None` if it has none that matter.
pub fn settings(installation: &Installation<'_>) -> Option<(Settings, Vec<String>)> {
    let flags =
        Some(cli::inherited_flags(&installation.program.container)).filter(|flags| !flags.is_empty())?;
    let settings = match cli::parse_with(&flags).ok()? {
        Command::Doctor(args) | Command::Plan(args) => args.planning.settings(),
        Command::Explain(args) => args.inquiry.planning.settings(),
        _ => return None,
    };
    Some((settings, flags))
}

/// Its variables that are settings, and are not set here.
#[derive(Default)]
pub struct Variables {
    pub literal: Vec<(String, String)>,
    /// The names of those whose value is in a Secret or ConfigMap.
    pub hidden: Vec<String>,
}

impl Variables {
    pub fn of(installation: &Installation<'_>, provider: CloudKind, local: &Environment) -> Self {
        let is_wanted = |name: &str| provider.facts.is_setting(name) && local.names().all(|own| own != name);
        let network = provider.facts.network_setting.unwrap_or_default();
        let mut variables = Self::default();
        let all = &installation.program.container.variables;
        let is_named = |wanted: &str| {
            all.iter().any(|one| matches!(one, Variable::Literal { name, .. } | Variable::Key { name, .. } if name == wanted))
        };
        for variable in all {
            match variable {
                // Of all that it might hold, this is what would make sound Nodes look wrong.
                Variable::All { .. }
                    if is_wanted(network) && !is_named(network) && variables.hidden.is_empty() =>
                {
                    variables.hidden.push(network.to_owned())
                }
                Variable::Literal { name, value } if is_wanted(name) => {
                    variables.literal.push((name.clone(), value.clone()))
                }
                Variable::Key { name, .. } if is_wanted(name) => variables.hidden.push(name.clone()),
                _ => {}
            }
        }
        variables
    }

    pub fn added_to(&self, local: &Environment) -> Environment {
        let own = local.names().filter_map(|name| Some((name, local.get(name)?)));
        own.chain(self.literal.iter().map(|(name, value)| (&**name, &**value))).collect()
    }
}
