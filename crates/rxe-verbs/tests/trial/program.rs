//! The parts that tests/test_reliability.py plays. Each panics if a promise is broken.

mod alone;
mod lifecycles;
mod peers;

use std::time::Duration;

use rxe_verbs::Result;

/// Far longer than anything takes, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let part = arguments.next().expect("the name of a part");
    let count = arguments.next().map_or(0, |count| count.parse().expect("a count"));
    match &*part {
        "lifecycles" => lifecycles::run(count),
        "ping-pongs" => alone::ping_pongs(count),
        "slow-receiver" => alone::slow_receiver(),
        "idle" => alone::idle(count),
        "waiter" => alone::waiter(),
        "multicast" => alone::multicast(),
        "source" => peers::source(count),
        "sink" => peers::sink(count),
        "ping" => peers::ping(count),
        "echo" => peers::echo(),
        "reader" => peers::reader(),
        "readable" => peers::readable(),
        _ => panic!("there is no part {part}"),
    }
}

/// Waits for the test's next line, and returns it. At the end of the input it is empty.
fn cue() -> String {
    std::io::stdin().lines().next().transpose().expect("readable input").unwrap_or_default()
}
