//! Reading a configuration again whenever one of its files changes.

use kubemoor_core::{Diagnostic, Invalid};

use super::{Environment, Sources, WatchedFiles};

type ConfigReader<T> = Box<dyn Fn(&mut Sources) -> Option<T> + Send + Sync>;

pub struct Reloader<T> {
    read: ConfigReader<T>,
    environment: Environment,
    files: WatchedFiles,
}

/// The outcome of reading a configuration once.
pub struct Loaded<T> {
    pub value: Result<T, Invalid>,
    pub warnings: Vec<Diagnostic>,
}

impl<T> Loaded<T> {
    /// For a configuration that is read only once. `read` reports every problem to its argument.
    pub fn read(environment: &Environment, read: impl FnOnce(&mut Sources) -> Option<T>) -> Self {
        Self::with_files(environment, read).0
    }

    fn with_files(
        environment: &Environment,
        read: impl FnOnce(&mut Sources) -> Option<T>,
    ) -> (Self, WatchedFiles) {
        let mut sources = Sources::new(environment.clone());
        let value = read(&mut sources);
        let (errors, warnings, files) = sources.into_parts();
        (Self { value: value.filter(|_| errors.is_empty()).ok_or(Invalid(errors)), warnings }, files)
    }
}

impl<T> Reloader<T> {
    /// Reads the configuration for the first time.
    pub fn start(
        environment: Environment,
        read: impl Fn(&mut Sources) -> Option<T> + Send + Sync + 'static,
    ) -> (Self, Loaded<T>) {
        let (loaded, files) = Loaded::with_files(&environment, &read);
        (Self { read: Box::new(read), environment, files }, loaded)
    }

    /// `None` unless a file has changed since the last reading.
    pub fn reload(&mut self) -> Option<Loaded<T>> {
        if !self.files.have_changed() {
            return None;
        }
        let (loaded, files) = Loaded::with_files(&self.environment, &self.read);
        self.files = files;
        Some(loaded)
    }
}
