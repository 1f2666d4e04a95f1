//! Reads the cluster or a dump, and then the cloud, as far as the flags allow.

use std::fs::File;
use std::io::{IsTerminal, stdin};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::ValueEnum;
use jiff::Timestamp;
use kubemoor_cluster::Cluster;
use kubemoor_core::cloud::{Observer, Unobserved};
use kubemoor_core::{Code, Finding, abridged, printable};
use kubemoor_doctor::snapshot::Snapshot;
use kubemoor_doctor::{DUMP_COMMAND, DoctorAccounts, DoctorInput, Dump, Installation, credentials, live};
use kubemoor_provider::{Account, CloudAccount};
use kubemoor_support::config::{Diagnostic, Environment, Invalid, Loaded, Sources};

use super::inherit::{self, Variables};
use super::terminal::Spinner;
use crate::cli::InquiryArgs;
use crate::clouds::{CloudKind, ConfiguredClouds, KNOWN_CLOUDS, Setup};

pub struct Gathered {
    pub case: DoctorInput,
    /// For an object that is named without one.
    pub namespace: String,
    /// Why no plan would be true: the installed controller's configuration is unusable, or hidden.
    pub unusable_config: Option<String>,
}

/// The accounts, and what there is to say of their configuration.
#[derive(Default)]
struct CloudAccess {
    accounts: DoctorAccounts,
    findings: Vec<Finding>,
    unusable_config: Option<String>,
}

pub async fn gather(args: &InquiryArgs) -> Result<Gathered, String> {
    let environment = Environment::of_process();
    // A mistake in a local config shows before a large cluster is read.
    let mut access = CloudAccess::local(args, &environment)?;
    // Before the spinner, as a credential plugin may ask something.
    let cluster = if args.from_file.is_empty() {
        Some(Cluster::connect(&args.connect_options()).await.map_err(|error| printable(&error))?)
    } else {
        None
    };
    let progress = Spinner::start();
    progress.step("reading the cluster");
    let snapshot = match &cluster {
        Some(cluster) => live::snapshot(cluster).await.map_err(|error| {
            format!(
                "cannot list Nodes: {}\n  check the kubeconfig and your role, or give --from-file",
                printable(&error.to_string())
            )
        })?,
        None => read_dumps(&args.from_file)?,
    };

    let installed = Installation::all(&snapshot);
    let controller = controller(&installed, args);
    if let Some(cluster) = cluster.as_ref().filter(|_| args.credentials_from_cluster) {
        let (installation, setup) = controller.as_ref().ok_or_else(|| match snapshot.pods.unread() {
            Some(why) => format!("cannot find the controller, as {}", printable(&why.explain("pods"))),
            None => {
                "found no controller to take credentials from; give --cloud-provider and its configuration"
                    .to_owned()
            }
        })?;
        access.borrow(cluster, installation, setup, &installed, &progress).await?;
    }
    let controller = controller.map(|(installation, _)| installation);
    let variables = match controller.zip(args.setup()) {
        Some((installation, Setup::One(provider, _))) => Variables::of(installation, provider, &environment),
        _ => Variables::default(),
    };
    if !variables.literal.is_empty() {
        access = CloudAccess::local(args, &variables.added_to(&environment))?;
    }
    let inherited = controller.and_then(inherit::settings);
    let (settings, mut taken) = inherited.unwrap_or_else(|| (args.planning.settings(), Vec::new()));
    taken.extend(variables.literal.into_iter().map(|(name, _)| name));
    let source = controller.map(|installation| installation.object.to_string()).unwrap_or_default();

    let mut case = DoctorInput::new(snapshot, settings, &KNOWN_CLOUDS, Timestamp::now());
    if !taken.is_empty() {
        case.add_remark(format!("with the settings of {source}, unless given here: {}", taken.join(" ")));
    }
    if !variables.hidden.is_empty() {
        let names = abridged(variables.hidden);
        let reason = format!(
            "{source} takes {names} from a Secret or ConfigMap; set it here, if only to nothing, or give --credentials-from-cluster"
        );
        access.unusable_config = Some(printable(&reason));
        case.hide_settings(reason);
    }
    for finding in access.findings {
        case.add_finding(finding);
    }
    case.consult(&access.accounts, &|step| progress.step(step)).await;
    if let Some(cluster) = &cluster {
        case.read_on_demand(cluster).await;
    }
    let namespace = cluster.as_ref().map_or("default", Cluster::default_namespace).to_owned();
    Ok(Gathered { case, namespace, unusable_config: access.unusable_config })
}

fn read_dumps(paths: &[PathBuf]) -> Result<Snapshot, String> {
    let mut dump = Dump::default();
    for path in paths {
        let name = printable(&path.display().to_string());
        let outcome = match path == Path::new("-") {
            true if stdin().is_terminal() => {
                return Err(format!("nothing is piped in; to make a dump, run:\n  {DUMP_COMMAND}"));
            }
            true => dump.read("standard input", stdin().lock()),
            false => {
                dump.read(&name, File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?)
            }
        };
        outcome.map_err(|error| error.to_string())?;
    }
    dump.finish().map_err(|error| error.to_string())
}

/// The installation whose settings count, with its configuration as its own pod sees it.
fn controller<'a>(
    installed: &'a [Installation<'a>],
    args: &InquiryArgs,
) -> Option<(&'a Installation<'a>, Setup)> {
    let known = installed.iter().filter_map(|one| {
        let provider = one.provider().and_then(CloudKind::named);
        Some((one, Setup::of(one.config().map(PathBuf::from), provider, cloud_config(one))?))
    });
    // With --config given here, a Go controller knows of only a part of the clouds.
    let wants_several = matches!(args.setup(), Some(Setup::Several(_)));
    known.into_iter().find(|(_, setup)| match setup {
        Setup::One(provider, _) => !wants_several && args.cloud_provider.is_none_or(|one| one == *provider),
        Setup::Several(_) => args.cloud_provider.is_none(),
    })
}

async fn environment_of(cluster: &Cluster, installation: &Installation<'_>) -> Result<Environment, String> {
    let pod = credentials::environment(cluster, installation).await?;
    Ok(pod.variables.into_iter().collect::<Environment>().confined_to(pod.files))
}

/// The cloud's CSI controller, unless it has several clouds of its own.
fn driver_among<'a>(installed: &'a [Installation<'a>], kind: CloudKind) -> Option<&'a Installation<'a>> {
    installed.iter().find(|one| {
        let container = &one.program.container;
        one.is_controller_for(&kind.facts)
            && container.flag("cloud-config").is_some() == kind.has_file
            && container.flag("cloud-name").is_none()
    })
}

/// The cloud, the config file and the environment of an installed CSI controller: that of the `wanted` cloud, or of any.
/// It says where they would be sent.
pub async fn driver_config(
    cluster: &Cluster,
    wanted: Option<CloudKind>,
) -> Result<(CloudKind, Option<PathBuf>, Environment), String> {
    let snapshot = live::snapshot(cluster).await.map_err(|error| printable(&error.to_string()))?;
    let installed = Installation::all(&snapshot);
    let mut kinds =
        CloudKind::value_variants().iter().filter(|kind| wanted.is_none_or(|wanted| wanted == **kind));
    let (kind, driver) = kinds.find_map(|kind| Some((*kind, driver_among(&installed, *kind)?))).ok_or_else(
        || match snapshot.pods.unread() {
            Some(why) => format!("cannot find the CSI controller, as {}", printable(&why.explain("pods"))),
            None => "found no CSI controller to take credentials from; give --cloud-config".to_owned(),
        },
    )?;
    let environment = environment_of(cluster, driver).await?;
    announce(driver, &Setup::One(kind, cloud_config(driver)), &environment, &Spinner::start());
    Ok((kind, cloud_config(driver), environment))
}

fn announce(installation: &Installation<'_>, setup: &Setup, environment: &Environment, progress: &Spinner) {
    let clouds = setup.endpoints(&mut Sources::new(environment.clone()));
    for endpoint in clouds.into_iter().flat_map(|(_, endpoints)| endpoints) {
        progress.note(&format!("Calling {endpoint} with the credentials of {}", installation.object));
    }
}

fn cloud_config(installation: &Installation<'_>) -> Option<PathBuf> {
    installation.program.container.flag("cloud-config").map(PathBuf::from)
}

impl CloudAccess {
    /// By the flags, files and variables of this process.
    fn local(args: &InquiryArgs, environment: &Environment) -> Result<Self, String> {
        let mut access = Self::default();
        if let Some(setup) = args.setup() {
            let accounts = access.load(&setup, environment);
            let warnings: String = access.findings.iter().map(|warning| format!("\n  {warning}")).collect();
            access.accounts.controller = accounts.map_err(|invalid| format!("{invalid}{warnings}"))?;
        }
        Ok(access)
    }

    fn load(
        &mut self,
        setup: &Setup,
        environment: &Environment,
    ) -> Result<Vec<CloudAccount<dyn Account>>, Invalid> {
        let observer: Arc<dyn Observer> = Arc::new(Unobserved);
        let loaded = Loaded::read(environment, |sources| {
            ConfiguredClouds::new(setup.clone()).accounts(sources, &observer)
        });
        self.findings.extend(loaded.warnings.iter().map(|warning| warning.finding(Code::ConfigSuspect)));
        Ok(loaded.value?.into_iter().map(CloudAccount::read_only).collect())
    }

    /// Takes the controller's credentials, and those of its cloud's CSI driver if they can be read.
    async fn borrow(
        &mut self,
        cluster: &Cluster,
        controller: &Installation<'_>,
        setup: &Setup,
        installed: &[Installation<'_>],
        progress: &Spinner,
    ) -> Result<(), String> {
        let mut accounts_of = |installation: &Installation<'_>, setup: &Setup, environment: &Environment| {
            let accounts = self.load(setup, environment).inspect_err(|Invalid(errors)| {
                let of_installation = |error: &Diagnostic| {
                    error.finding(Code::ConfigInvalid).with("config of", installation.object.to_string())
                };
                self.findings.extend(errors.iter().map(of_installation));
            })?;
            announce(installation, setup, environment, progress);
            Ok::<_, Invalid>(accounts)
        };
        let environment = environment_of(cluster, controller).await?;
        let own = accounts_of(controller, setup, &environment);
        let mut kinds: Vec<_> =
            setup.endpoints(&mut Sources::new(environment)).into_iter().map(|(kind, _)| kind).collect();
        kinds.sort_by_key(|kind| kind.facts.name());
        kinds.dedup();
        let mut of_drivers = Vec::new();
        for (kind, driver) in
            kinds.into_iter().filter_map(|kind| Some((kind, driver_among(installed, kind)?)))
        {
            match environment_of(cluster, driver).await {
                Ok(environment) => {
                    let setup = Setup::One(kind, cloud_config(driver));
                    of_drivers.extend(accounts_of(driver, &setup, &environment).unwrap_or_default())
                }
                Err(error) => {
                    progress.note(&format!("Storage is read with the controller's credentials: {error}"))
                }
            }
        }
        self.accounts.driver = of_drivers;
        match own {
            Ok(accounts) => self.accounts.controller = accounts,
            Err(invalid) => self.unusable_config = Some(invalid.to_string()),
        }
        Ok(())
    }
}
