//! `rxe lab`: builds the hosts and the switch, and runs a command among them.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{ValueHint, value_parser};

use super::failure::Step;
use super::host::{Host, MAX_HOSTS};
use super::isolation::{self, Obstacle};
use super::network::Network;
use super::switch::{self, Switch};
use super::{environment, mounts, station, terminal};
use crate::private::this_program;
use crate::run::init::Supervisor;
use crate::{explain, testing};

const EXAMPLES: &str = "\
Examples:
  rxe lab -- sh -c 'rxe on 1 rping -s -C 5 & sleep 1; rxe on 2 rping -c -a host1 -C 5'
  rxe lab --hosts 4 -- mpirun -H host1,host2,host3,host4 --bind-to none --mca pml ucx \\
      --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self ./program
  rxe lab --check --min-bytes 1M -- make check
  rxe lab --delay 10ms --rate 1Gb --loss 0.1% --pcap lab.pcap

Host N is hostN, at 192.0.2.N and 2001:db8::N, with the device rxe0 on eth0. The command runs on
host1. When it ends, so does everything else in the lab. The exit status is as for `rxe run`.";

/// Run a command, or a shell, in a private cluster of RDMA hosts
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How many hosts to make
    #[arg(long, value_name = "N", default_value_t = 2)]
    #[arg(value_parser = value_parser!(u8).range(1..=MAX_HOSTS.into()))]
    hosts: u8,

    /// The largest IP packet on the switch
    #[arg(long, value_name = "BYTES", default_value_t = 1500)]
    #[arg(value_parser = value_parser!(u32).range(576..=65000))]
    mtu: u32,

    #[command(flatten)]
    switch: switch::Options,

    /// The program and its arguments [default: $SHELL]
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(flatten)]
    test: testing::Options,
}

impl Args {
    /// Returns twice: first in the lab's first process, and then in the one that the user started.
    pub fn run(&self) -> io::Result<ExitCode> {
        let obstacle = Obstacle::find();
        let capture = self.switch.create_capture()?;
        let lends_terminal = self.command.is_empty() && terminal::is_ours();
        // From here on a signal waits for the command, even one that comes while hosts start.
        let supervisor = Supervisor::new()?;
        if let Some(lab) = isolation::fork().map_err(|error| obstacle.explain(error))? {
            let status = supervisor.wait(lab);
            if lends_terminal {
                // It may have hung up.
                _ = terminal::take();
            }
            return Ok(status.into());
        }
        if lends_terminal {
            terminal::take_for_new_group().trying_to("take the terminal")?;
        }
        let mut network = self.build().map_err(|error| obstacle.explain(error))?;
        let test = self.test.begin_in(Path::new(mounts::COMMON));
        let test = test.map_err(|error| io::Error::other(error.to_string()))?;
        let switch = Switch::start(network.take_taps(), &self.switch, capture)?;

        if self.command.is_empty() {
            let hosts = self.hosts;
            explain(format_args!(
                "this shell is on host1 of {hosts}: `rxe on HOST PROGRAM` runs a program on any, \
                 and `exit` ends the lab"
            ));
        }
        let mut command = this_program();
        command.args(["on", &Host::FIRST.to_string(), "--"]).args(&self.command);
        environment::furnish(&mut command);
        test.apply(&mut command);
        let program = supervisor.spawn(&mut command).trying_to("start the command")?;
        let status = test.conclude(|| Ok(supervisor.wait(program)))?;
        switch.map(Switch::stop).transpose()?;
        Ok(status.into())
    }

    fn build(&self) -> io::Result<Network> {
        mounts::for_lab(self.hosts)?;
        let mut network = Network::new(self.mtu, self.switch.needs_our_own())?;
        let stations = Host::all(self.hosts).map(|host| network.add(host, || station::start(host)));
        let stations: Vec<_> = stations.collect::<io::Result<_>>()?;
        stations.into_iter().try_for_each(station::Starting::await_ready)?;
        Ok(network)
    }
}
