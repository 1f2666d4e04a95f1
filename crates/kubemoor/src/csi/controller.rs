//! `kubemoor csi controller`.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use futures::FutureExt;
use kubemoor_core::Invalid;
use kubemoor_core::cloud::Observer;
use kubemoor_csi::controller::ControllerPlugin;
use kubemoor_csi::proto::controller_server::ControllerServer;
use kubemoor_provider::volumes::Backends;
use kubemoor_support::config::{Environment, Loaded, Reloader, parse_duration};

use super::Server;
use super::audit::Audit;

#[derive(Args)]
pub struct ControllerArgs {
    /// How often to check the volumes and their disks, as `doctor` does; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    check_period: Duration,
}

pub(super) fn log_warnings<T>(loaded: Loaded<T>) -> Result<T, Invalid> {
    for warning in &loaded.warnings {
        tracing::warn!("{warning}");
    }
    loaded.value
}

/// Gives the backends of the latest valid configuration.
fn follow_config(server: &Server<'_>) -> Result<impl Fn() -> Arc<Backends> + Send + Sync + use<>> {
    let (read, options) = (server.args.cloud_provider.driver.backends, server.args.options());
    let observer: Arc<dyn Observer> = server.metrics.clone();
    let (reloader, loaded) =
        Reloader::start(Environment::of_process(), move |sources| read(&options, sources, &observer));
    let state = Mutex::new((reloader, Arc::new(log_warnings(loaded)?)));
    Ok(move || {
        let (reloader, backends) = &mut *state.lock().unwrap_or_else(PoisonError::into_inner);
        match reloader.reload().map(log_warnings) {
            Some(Ok(read)) => *backends = Arc::new(read),
            Some(Err(invalid)) => tracing::error!("the previous configuration stays in use: {invalid}"),
            None => {}
        }
        Arc::clone(backends)
    })
}

impl ControllerArgs {
    pub(super) async fn add_to(&self, server: &mut Server<'_>) -> Result<()> {
        let (backends, cluster) = (follow_config(server)?, server.args.cluster().await?);
        let plugin = ControllerPlugin::new(server.args.driver(), backends, &cluster);
        server.routes.add_service(ControllerServer::new(plugin.clone()));
        tokio::spawn(plugin.clone().run_background_work());
        server.idle.push(async move { plugin.idle().await }.boxed());

        // The checks read one file, with one cloud.
        let options = server.args.options();
        if !self.check_period.is_zero()
            && options.cloud_names.iter().all(String::is_empty)
            && options.cloud_configs.len() <= 1
        {
            let (kind, metrics) = (server.args.cloud_provider, Arc::clone(&server.metrics));
            let audit = Audit { cluster, kind, cloud_config: options.cloud_configs.last().cloned(), metrics };
            let auditing = server.shutdown.clone().run_until_cancelled_owned(audit.repeat(self.check_period));
            server.duties.push(auditing.map(|_| Ok(())).boxed_local());
        }
        Ok(())
    }
}
