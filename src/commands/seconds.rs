//! A time on the command line, such as `2` or `0.25`.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(86_400);
const EXPECTED: &str = "give a number of seconds, at most 86400";

pub fn parse(typed: &str) -> Result<Duration, &'static str> {
    let time = typed.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|&time| time <= LONGEST).ok_or(EXPECTED)
}

pub fn format(time: Duration) -> String {
    let text = format!("{}.{:03}", time.as_secs(), time.subsec_millis());
    text.trim_end_matches('0').trim_end_matches('.').into()
}
