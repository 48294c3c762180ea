//! The time of an event.

use std::time::SystemTime;

/// The present, in RFC 3339 form and UTC.
pub fn now() -> String {
    format(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs())
}

fn format(seconds: u64) -> String {
    let is_leap = |year: u64| year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let (mut year, mut month, mut day) = (1970, 1, seconds / 86_400);
    loop {
        let length = match month {
            2 => 28 + u64::from(is_leap(year)),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        let Some(rest) = day.checked_sub(length) else { break };
        (year, month, day) = (year + month / 12, month % 12 + 1, rest);
    }
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{year}-{month:02}-{:02}T{hour:02}:{minute:02}:{second:02}Z", day + 1)
}

#[cfg(test)]
mod tests {
    use super::format;

    #[test]
    fn dates_follow_the_calendar() {
        assert_eq!(format(0), "1970-01-01T00:00:00Z");
        assert_eq!(format(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(format(1_798_761_600), "2027-01-01T00:00:00Z");
        assert_eq!(format(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
