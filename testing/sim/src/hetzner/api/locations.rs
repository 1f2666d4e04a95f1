//! `/locations`.

use serde_json::{Value, json};

use super::Call;
use super::error::Error;
use super::list::{self, Row};
use crate::hetzner::Project;
use crate::json::wrap;

#[derive(Clone, Copy)]
pub(super) struct Location<'n> {
    pub id: u64,
    pub name: &'n str,
    pub network_zone: &'n str,
    city: &'n str,
    country: &'n str,
    latitude_and_longitude: (f64, f64),
}

pub(super) static LOCATIONS: [Location; 6] = [
    Location::new(1, "fsn1", "eu-central", "Falkenstein", "DE", (50.48, 12.37)),
    Location::new(2, "nbg1", "eu-central", "Nuremberg", "DE", (49.45, 11.08)),
    Location::new(3, "hel1", "eu-central", "Helsinki", "FI", (60.17, 24.94)),
    Location::new(4, "ash", "us-east", "Ashburn, VA", "US", (39.05, -77.49)),
    Location::new(5, "hil", "us-west", "Hillsboro, OR", "US", (45.54, -122.95)),
    Location::new(6, "sin", "ap-southeast", "Singapore", "SG", (1.28, 103.83)),
];

impl<'n> Location<'n> {
    const fn new(
        id: u64,
        name: &'n str,
        network_zone: &'n str,
        city: &'n str,
        country: &'n str,
        latitude_and_longitude: (f64, f64),
    ) -> Self {
        Self { id, name, network_zone, city, country, latitude_and_longitude }
    }

    pub fn find(id_or_name: &str) -> Option<Self> {
        LOCATIONS.iter().find(|one| one.name == id_or_name || one.id.to_string() == id_or_name).copied()
    }

    /// A test may put things in a location that does not exist yet. It is in Europe, unless its name begins with `us`.
    pub fn named(name: &'n str) -> Self {
        let known = LOCATIONS.iter().find(|location| location.name == name);
        let network_zone = if name.starts_with("us") { "us-east" } else { "eu-central" };
        known.copied().unwrap_or(Self::new(99, name, network_zone, name, "DE", (51.0, 10.0)))
    }

    pub fn render(&self) -> Value {
        let (latitude, longitude) = self.latitude_and_longitude;
        json!({
            "id": self.id,
            "name": self.name,
            "description": self.city,
            "city": self.city,
            "country": self.country,
            "network_zone": self.network_zone,
            "latitude": latitude,
            "longitude": longitude,
        })
    }
}

pub(super) fn list(_: &mut Project, call: &Call) -> Result<Value, Error> {
    let rows = LOCATIONS.iter().map(|location| Row::of_catalogue(location.id, location.name, location));
    list::page(call, "locations", rows, |_, location| location.render())
}

pub(super) fn show(_: &mut Project, call: &Call) -> Result<Value, Error> {
    let location = LOCATIONS.iter().find(|location| Some(location.id) == call.id());
    Ok(wrap("location", location.ok_or_else(|| Error::not_found("location not found"))?.render()))
}
