//! What a seed stands for: a list of steps, as plain data.

use std::ops::Range;

use super::model::{Churn, Health, Model, Subject};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Proxmox,
    Hetzner,
    OpenStack,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Churn(Churn),
    Break(Trouble, Reach),
    Upset(Upset),
    /// Until the sidecars have no more calls to make for it.
    AwaitVolume(u8),
    /// Of a Node's VM.
    TakeSnapshot(u8),
    Suffer(Accident, Subject),
    Recover(Accident, Subject),
    /// In hundredths of a period.
    Pause(u32),
    /// Ends every trouble, and wakes a frozen replica.
    Mend,
    /// Everything must now converge.
    Settle,
}

/// What goes wrong in the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Status429,
    Status500,
    TruncatedPage,
    LostAnswer,
    /// Lists of instances lack every so-manyth.
    PartialList(usize),
    EmptyList,
    /// Lists of balancers and of what they use. No Service leaves meanwhile, as nothing could tell such a list from
    /// one taken after the clean-up.
    ShortBalancerList(usize),
    ExpiredToken,
    SlowWrites,
    /// The file with the credentials gets valid ones of another project.
    OtherProject,
}

/// What befalls a VM that has a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accident {
    /// It fails an unplug, and ejects that slot when it resumes.
    PausedGuest,
    EjectedDisk,
    /// It gets a disk back that it had given up.
    Rollback,
    /// Its host cannot be reached, and it goes on running.
    HostCutOff,
    /// Its host is off, and its Node is tainted `out-of-service`.
    HostOff,
}

/// Which calls an error or a broken answer hits.
#[derive(Clone, Copy, Debug)]
pub enum Reach {
    All,
    Writes,
    LaterPages,
    /// Reads of one instance, and whatever else is read beside the list of them.
    Details,
    /// Spares this many calls, and hits that many.
    Burst(u32, u32),
}

/// What happens to a process, or to the cluster.
#[derive(Clone, Copy, Debug)]
pub enum Upset {
    KillLeader,
    FreezeLeader,
    KillCsiController,
    RestartApiServer,
    ExpireWatches,
    /// `default/kubernetes` is deleted, and comes back with another UID.
    DeleteApiService,
    /// Objects of many kinds appear, with values at the ends of Kubernetes' types.
    PlantOddObjects,
}

pub struct Script {
    pub vendor: Vendor,
    /// One leader serves throughout, and so lives through the API server's restart.
    pub has_long_lease: bool,
    pub steps: Vec<Step>,
}

/// SplitMix64. It is written out so that no upgrade of a library changes what a seed means.
pub struct Dice(u64);

impl Dice {
    pub fn roll(&mut self, range: Range<u32>) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        range.start + ((mixed ^ (mixed >> 31)) >> 32) as u32 % (range.end - range.start)
    }

    pub fn index(&mut self, length: usize) -> usize {
        self.roll(0..length as u32) as usize
    }

    pub fn pick<T>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options: Vec<_> = options.into_iter().collect();
        (!options.is_empty()).then(|| options.swap_remove(self.index(options.len())))
    }

    fn shuffle<T>(&mut self, cards: &mut [T]) {
        for at in 1..cards.len() {
            cards.swap(at, self.index(at + 1));
        }
    }
}

struct Writer {
    dice: Dice,
    model: Model,
    script: Script,
}

impl Script {
    pub fn of(seed: u64, rounds: u32) -> Self {
        let vendor = [Vendor::Proxmox, Vendor::Hetzner, Vendor::OpenStack][(seed % 3) as usize];
        let script = Self { vendor, has_long_lease: seed % 8 == 1, steps: Vec::new() };
        let mut writer = Writer { dice: Dice(seed), model: Model::default(), script };
        for churn in Model::opening(vendor) {
            writer.churn(churn);
        }
        writer.script.steps.push(Step::Settle);
        writer.churn(Churn::ContestVolume(0, 2));
        if vendor != Vendor::Proxmox {
            writer.churn(Churn::SpoilService);
        }
        // A restart costs as much CPU as the rest of a seed, so only every fourth has one.
        for _ in 0..rounds {
            writer.round(seed % 4 == 1);
        }
        writer.script
    }
}

impl Writer {
    /// Each trouble once, in any order, with the upsets among them.
    fn round(&mut self, restarts_api_server: bool) {
        use {Trouble::*, Upset::*};
        let is_proxmox = self.script.vendor == Vendor::Proxmox;
        let mut troubles = vec![Status429, Status500, TruncatedPage, LostAnswer, EmptyList, ExpiredToken];
        troubles.extend([SlowWrites, PartialList(2 + self.dice.index(2))]);
        let companions = troubles.clone();
        troubles.extend((!is_proxmox).then(|| ShortBalancerList(1 + self.dice.index(2))));
        troubles.extend((!is_proxmox).then_some(OtherProject));
        self.dice.shuffle(&mut troubles);

        let mut upsets =
            vec![Some(ExpireWatches), Some(PlantOddObjects), restarts_api_server.then_some(RestartApiServer)];
        upsets.extend([KillLeader, FreezeLeader].map(|upset| (!self.script.has_long_lease).then_some(upset)));
        upsets.extend([Some(KillCsiController); 3]);
        upsets.push((!is_proxmox).then_some(DeleteApiService));
        upsets.retain(Option::is_some);
        upsets.resize(troubles.len(), None);
        self.dice.shuffle(&mut upsets);

        let last = troubles.len() - 1;
        for (at, (trouble, upset)) in troubles.into_iter().zip(upsets).enumerate() {
            self.begin(trouble);
            let changes = self.dice.roll(3..7);
            let [upset_at, companion_at] = [changes, 3 * changes].map(|end| self.dice.roll(0..end));
            for change in 0..changes {
                let may_release = !matches!(trouble, ShortBalancerList(_));
                let churn = self.model.any_churn(self.script.vendor, may_release, &mut self.dice);
                self.churn(churn);
                // Short pauses let the next step land in the middle of the work.
                let longest = if self.dice.roll(0..2) == 0 { 8 } else { 40 };
                self.script.steps.push(Step::Pause(self.dice.roll(0..longest)));
                self.script.steps.extend(upset.filter(|_| change == upset_at).map(Step::Upset));
                if let Some(companion) = self.dice.pick(&companions).filter(|_| change == companion_at) {
                    self.begin(*companion);
                }
            }
            // In some rounds, the last lasts long enough for back-offs to grow.
            if at == last && self.dice.roll(0..3) == 0 {
                self.script.steps.push(Step::Pause(self.dice.roll(400..800)));
            }
            self.script.steps.push(Step::Mend);
        }
        if is_proxmox {
            use Accident::*;
            let mut accidents = [PausedGuest, EjectedDisk, Rollback, HostCutOff, HostOff];
            self.dice.shuffle(&mut accidents);
            for accident in accidents {
                self.accident(accident, &companions);
            }
        }
        self.script.steps.push(Step::Settle);
    }

    /// A new Node gets a volume and has the accident. The volume is then wanted on Node 0, while one of `troubles` and
    /// the usual changes go on, and the CSI controller is killed.
    fn accident(&mut self, accident: Accident, troubles: &[Trouble]) {
        let subject @ Subject { node, volume } = self.model.next_subject();
        self.churn(Churn::Join(node));
        self.place(volume, Some(node));
        match accident {
            Accident::Rollback => {
                self.script.steps.push(Step::TakeSnapshot(node));
                self.place(volume, None);
            }
            Accident::HostCutOff | Accident::HostOff => self.churn(Churn::SetHealth(node, Health::NotReady)),
            _ => {}
        }
        self.script.steps.push(Step::Suffer(accident, subject));
        if let Some(&trouble) = self.dice.pick(troubles) {
            self.begin(trouble);
        }
        if accident != Accident::EjectedDisk {
            self.churn(Churn::SetVolume(volume, Some(0)));
        }
        let kill_at = self.dice.roll(0..3);
        for change in 0..3 {
            let churn = self.model.any_churn(self.script.vendor, true, &mut self.dice);
            if !subject.is_changed_by(churn) {
                self.churn(churn);
            }
            self.script.steps.push(Step::Pause(self.dice.roll(0..30)));
            self.script.steps.extend((change == kill_at).then_some(Step::Upset(Upset::KillCsiController)));
        }
        self.script.steps.push(Step::Mend);
        if accident == Accident::PausedGuest {
            self.script.steps.push(Step::AwaitVolume(volume));
            self.place(volume, Some(node));
        }
        self.script.steps.push(Step::Recover(accident, subject));
        self.churn(Churn::RemoveVolume(volume));
        self.churn(Churn::RemoveNode(node));
    }

    fn place(&mut self, volume: u8, node: Option<u8>) {
        self.churn(Churn::SetVolume(volume, node));
        self.script.steps.push(Step::AwaitVolume(volume));
    }

    fn begin(&mut self, trouble: Trouble) {
        let burst = Reach::Burst(self.dice.roll(0..6), self.dice.roll(1..12));
        let reaches = match trouble {
            Trouble::Status429 | Trouble::Status500 => vec![Reach::All, Reach::Writes, Reach::Details, burst],
            Trouble::TruncatedPage if self.script.vendor == Vendor::Proxmox => vec![Reach::All, burst],
            Trouble::TruncatedPage => vec![Reach::LaterPages, Reach::Writes, burst],
            Trouble::LostAnswer => vec![Reach::Writes, Reach::Writes, burst],
            _ => vec![Reach::All],
        };
        self.script.steps.extend(self.dice.pick(reaches).map(|reach| Step::Break(trouble, reach)));
    }

    fn churn(&mut self, churn: Churn) {
        self.model.apply(churn);
        self.script.steps.push(Step::Churn(churn));
    }
}
