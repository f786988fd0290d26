//! A run's latency over time, with its faults, as SVG.

use std::fmt::{self, Write as _};

use super::history::{Ending, Event};
use super::nemesis::Fired;

const WIDTH: f64 = 1100.0;
const HEIGHT: f64 = 330.0;
const LEFT: f64 = 60.0;
const LABEL_ROWS: usize = 4;
const TOP: f64 = 14.0 * LABEL_ROWS as f64;
const POINTS_MAX: usize = 12_000;

/// Time runs to the right, and latency upward from 0.1 ms to 10 s on a logarithmic scale.
pub fn chart(events: &[Event], fired: &[Fired], seconds: f64) -> Result<String, fmt::Error> {
    let x = |at: f64| LEFT + at / seconds * WIDTH;
    let y = |microseconds: f64| TOP + HEIGHT * (7.0 - microseconds.clamp(1e2, 1e7).log10()) / 5.0;
    let mut svg =
        format!("<svg viewBox='0 0 {} {}' style='max-width:1300px'>", LEFT + WIDTH + 70.0, TOP + HEIGHT + 20.0);
    for (number, Fired { episode, .. }) in fired.iter().filter(|begun| begun.fired).enumerate() {
        let (left, right, top) =
            (x(episode.start.as_secs_f64()), x(episode.end.as_secs_f64()), 14.0 * (number % LABEL_ROWS) as f64);
        write!(
            svg,
            "<rect x='{left:.0}' y='{top}' width='{:.0}' height='{}' opacity='.09'/>",
            right - left,
            TOP + HEIGHT - top
        )?;
        write!(svg, "<text x='{left:.0}' y='{}'>{}</text>", top + 11.0, episode.fault)?;
    }
    for (label, exponent) in ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s"].into_iter().zip(2..) {
        let height = y(10f64.powi(exponent));
        write!(svg, "<path d='M{LEFT} {height:.0}h{WIDTH}' stroke='#ccc'/><text x='5' y='{height:.0}'>{label}</text>")?;
    }
    for at in (0..=5).map(|fifth| seconds * f64::from(fifth) / 5.0) {
        write!(svg, "<text x='{:.0}' y='{}'>{at} s</text>", x(at), TOP + HEIGHT + 15.0)?;
    }
    // A long run shows a sample of the calls that went well, and all others.
    let shown = |(number, event): &(usize, &Event)| {
        event.ending != Ending::Ok || number.is_multiple_of(events.len() / POINTS_MAX + 1)
    };
    for (_, event) in
        events.iter().enumerate().filter(shown).filter(|(_, event)| event.start_us as f64 <= seconds * 1e6)
    {
        let (left, top, class) = (
            x(event.start_us as f64 / 1e6),
            y((event.end_us - event.start_us) as f64),
            format!("{:?}", event.ending).to_lowercase(),
        );
        write!(svg, "<circle cx='{left:.1}' cy='{top:.1}' r='1.6' class='{class}'/>")?;
    }
    Ok(svg + "</svg>")
}
