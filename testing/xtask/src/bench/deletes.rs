//! What deleting a volume costs the API server, among few PersistentVolumes and among many.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::Args;
use super::driver::{Environment, SHARED};
use super::report::{Report, Verdict};
use super::spread::Spread;
use crate::output::note;
use crate::table::Table;

const COUNTS: [usize; 2] = [20, 200];
/// What counts as no growth.
const SLACK: f64 = 1.1;

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let (mut rows, mut most) = (Vec::new(), Vec::new());
    for count in COUNTS {
        note(format!("Deletes among {count} PersistentVolumes"));
        let samples = deletes(count, args.runs.into()).await?;
        let (time, traffic) =
            (Spread::of(samples.iter().map(|one| one.0)), Spread::of(samples.iter().map(|one| one.1)));
        rows.push([count.to_string(), time.to_string(), format!("{:.1}", traffic.most)]);
        most.push(traffic.most);
    }
    report
        .add_table("A delete", &Table::new(["PersistentVolumes", "Time, s", "Kubernetes traffic, kB"], rows));
    report.add_verdicts([Verdict {
        target: "A delete's Kubernetes traffic does not grow".to_owned(),
        case: format!("From {} to {} PersistentVolumes", COUNTS[0], COUNTS[1]),
        measured: format!("{:.2} times", most[1] / most[0]),
        is_met: most[1] <= most[0] * SLACK,
    }]);
    Ok(())
}

/// The seconds and kilobytes of each, after a first that has the controller list the PersistentVolumes.
async fn deletes(count: usize, runs: usize) -> Result<Vec<(f64, f64)>> {
    let (environment, bytes) = (Environment::start(30).await?, Arc::<AtomicUsize>::default());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("https://{}", listener.local_addr()?);
    tokio::spawn(relay(listener, environment.cluster.url().replace("https://", ""), Arc::clone(&bytes)));
    let (_controller, client) =
        environment.controller(environment.kubemoor("controller", &url).await?).await?;
    let mut volumes = Vec::new();
    for number in 0..count.max(runs + 1) {
        volumes.push(environment.provision(&client, SHARED, number).await?);
    }
    let mut samples = Vec::new();
    for volume in &volumes[..=runs] {
        let (began, before) = (Instant::now(), bytes.load(Ordering::Relaxed));
        client.delete(volume).await?;
        samples
            .push((began.elapsed().as_secs_f64(), (bytes.load(Ordering::Relaxed) - before) as f64 / 1000.0));
    }
    Ok(samples.split_off(1))
}

/// Counts what passes in both directions, with its encryption.
async fn relay(listener: TcpListener, server: String, bytes: Arc<AtomicUsize>) -> Result<()> {
    loop {
        let (near, far) = (listener.accept().await?.0, TcpStream::connect(&server).await?);
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.into_split(), far.into_split());
        tokio::spawn(pass_on(from_near, to_far, Arc::clone(&bytes)));
        tokio::spawn(pass_on(from_far, to_near, Arc::clone(&bytes)));
    }
}

async fn pass_on(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, bytes: Arc<AtomicUsize>) -> Result<()> {
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = from.read(&mut buffer).await? {
        bytes.fetch_add(length, Ordering::Relaxed);
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
