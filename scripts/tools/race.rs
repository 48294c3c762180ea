//! Times commands in turn, round after round, so that drift in the machine reaches all alike.
//!
//! Usage: `race ROUNDS [PREPARE COMMAND]...`. PREPARE is a shell script that runs untimed before
//! each run of COMMAND, which is split at spaces and run without a shell. Prints each command's
//! median in microseconds.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A slow command drops out once its runs add up to this.
const BUDGET: Duration = Duration::from_secs(5);

fn time(words: &[&str]) -> Result<Duration, Box<dyn Error>> {
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let status = command.status()?;
    let elapsed = start.elapsed();
    if status.success() { Ok(elapsed) } else { Err(format!("{words:?}: {status}").into()) }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (rounds, pairs) =
        arguments.split_first().ok_or("usage: race ROUNDS [PREPARE COMMAND]...")?;
    let mut entries: Vec<_> =
        pairs.chunks_exact(2).map(|pair| (&pair[0], &pair[1], Vec::new())).collect();
    let count = entries.len();
    for round in 0..rounds.parse()? {
        // Each round starts one further along, so that no command is always the first.
        for turn in 0..count {
            let (prepare, command, times) = &mut entries[(round + turn) % count];
            if times.iter().sum::<Duration>() < BUDGET {
                time(&["/bin/sh", "-ec", prepare])?;
                times.push(time(&command.split(' ').collect::<Vec<_>>())?);
            }
        }
    }
    for (_, _, mut times) in entries {
        times.sort();
        println!("{}", times[times.len() / 2].as_micros());
    }
    Ok(())
}
