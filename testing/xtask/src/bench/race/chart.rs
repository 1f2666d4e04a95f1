//! The standings as an SVG chart: Kubemoor's share of the peer's figure, on a logarithmic axis.

use super::standings::{Heat, percent};

const WIDTH: f64 = 860.0;
const TOP: f64 = 84.0;
const ROW: f64 = 21.0;
/// Where the axis begins and ends, as a share and as a position.
const AXIS: [(f64, f64); 2] = [(0.001, 130.0), (10.0, 830.0)];
const GRID: [(f64, &str); 5] =
    [(0.001, "0.1%"), (0.01, "1%"), (0.1, "10%"), (1.0, "equal"), (10.0, "10 times")];
const STYLE: &str = "text{font:13px sans-serif;fill:#222}.head{font-weight:bold}.mid{text-anchor:middle}\
    .end{text-anchor:end}line{stroke:#ddd}.equal{stroke:#555}.limit{stroke:#111;stroke-width:2}\
    .met{fill:#2166ac}.missed{fill:#d6604d}.free{fill:#888}.tuned{fill:none;stroke:#111}\
    .behind{fill:none;stroke:#d6604d;stroke-width:3}";

pub fn draw(heats: &[Heat]) -> String {
    let (mut rows, mut y) = (Vec::new(), TOP);
    for measure in heats.chunk_by(|one, next| one.measure.name == next.measure.name) {
        y += ROW * 1.3;
        rows.push(text("head", 12.0, y, measure[0].measure.name));
        for heat in measure {
            y += ROW;
            rows.push(row(heat, y));
        }
    }
    let height = y + ROW;
    let grid = GRID.map(|(share, label)| {
        let (x, class) = (position(share), if label == "equal" { "equal" } else { "" });
        line(class, x, TOP + 6.0, height) + &text("mid", x, TOP, label)
    });
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height:.0}\" width=\"{WIDTH}\">\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}\n{}\n{}\n</svg>\n",
        legend(),
        grid.join("\n"),
        rows.join("\n"),
    )
}

fn legend() -> String {
    let y = 50.0;
    let entries = [
        (18.0, dot("met", 18.0, y), "target met"),
        (128.0, dot("missed", 128.0, y), "target missed"),
        (258.0, dot("free", 258.0, y), "no target"),
        (368.0, dot("tuned", 368.0, y), "of the tuned peer's"),
        (528.0, tick(528.0, y), "the target"),
    ];
    let entries = entries.map(|(x, mark, label)| mark + &text("", x + 12.0, y, label));
    text("head", 12.0, 24.0, "Kubemoor's figure as a share of the Go program's. Further left is better")
        + &entries.concat()
}

fn row(heat: &Heat, y: f64) -> String {
    let (share, limit) = (heat.share(), heat.measure.limit);
    let class = limit.map_or("free", |limit| if share <= limit { "met" } else { "missed" });
    let is_behind = |tuned| heat.measure.tuned_limit.is_some_and(|limit| tuned > limit);
    let leftmost = [limit, heat.tuned_share()].into_iter().flatten().fold(share, f64::min);
    [
        Some(text("", 26.0, y, &heat.cloud)),
        limit.map(|limit| tick(position(limit), y)),
        Some(dot(class, position(share), y)),
        heat.tuned_share()
            .map(|tuned| dot(if is_behind(tuned) { "behind" } else { "tuned" }, position(tuned), y)),
        Some(text("end", position(leftmost) - 10.0, y, &percent(share))),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A share beyond the axis stands at its end.
fn position(share: f64) -> f64 {
    let [(least, left), (most, right)] = AXIS;
    left + (right - left) * (share.clamp(least, most) / least).log(most / least)
}

/// The labels are this program's own, and hold no markup.
fn text(class: &str, x: f64, y: f64, label: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.0}" y="{y:.0}">{label}</text>"#)
}

fn dot(class: &str, x: f64, baseline: f64) -> String {
    format!(r#"<circle class="{class}" cx="{x:.0}" cy="{:.0}" r="5.5"/>"#, baseline - 4.0)
}

fn tick(x: f64, baseline: f64) -> String {
    line("limit", x, baseline - 12.0, baseline + 4.0)
}

fn line(class: &str, x: f64, top: f64, bottom: f64) -> String {
    format!(r#"<line class="{class}" x1="{x:.0}" x2="{x:.0}" y1="{top:.0}" y2="{bottom:.0}"/>"#)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_factor_of_ten_is_one_step_and_nothing_leaves_the_axis() {
        let positions = [0.0, 0.01, 0.1, 1.0, f64::INFINITY].map(|share| position(share).round());
        assert_eq!(positions, [130.0, 305.0, 480.0, 655.0, 830.0]);
    }
}
