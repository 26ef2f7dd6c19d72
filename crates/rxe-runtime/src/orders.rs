//! Carries out what `rxe fail` asks of this process.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use rxe_check::run::Order;
use rxe_core::Qpn;
use rxe_net::Faults;

use crate::clock::now;
use crate::device::Device;
use crate::disturbance::{DOWN, FAULTS, apply};
use crate::driver::Driver;
use crate::{AsyncEvent, Engine, Error, between_forks, lock};

/// Starts the thread that takes orders, if the run allows them and it has not been started.
pub(crate) fn listen() -> Result<(), Error> {
    static LISTENING: AtomicU32 = AtomicU32::new(0);
    let Some(directory) = rxe_check::checker().and_then(|it| it.takes_orders()) else {
        return Ok(());
    };
    if LISTENING.swap(std::process::id(), SeqCst) != std::process::id() {
        let serve = |orders: rxe_check::run::Orders| {
            rxe_guest::spawn_thread("rxe-orders", move || orders.serve(obey))
        };
        (directory.listen().and_then(serve))
            .inspect_err(|_| LISTENING.store(0, SeqCst))
            .map_err(Error::io("listen for `rxe fail`"))?;
    }
    Ok(())
}

fn obey(order: Order) -> Result<bool, String> {
    let devices: Vec<Arc<Device>> = Engine::all().flat_map(|it| it.open_devices()).collect();
    let drivers = || devices.iter().flat_map(|device| device.drivers());
    match order {
        Order::FailQp(number) => {
            let qpn = Qpn::new(number);
            let fail = |driver: &&Arc<Driver>| {
                driver.with(|shard, _| shard.fail_qp(qpn, now())).unwrap_or(false)
            };
            return Ok(drivers().filter(|it| it.slot == qpn.slot()).filter(fail).count() > 0);
        }
        Order::Port { up } if DOWN.swap(!up, SeqCst) == up => {
            drivers().for_each(|driver| apply(driver));
            let event = if up { AsyncEvent::PortActive } else { AsyncEvent::PortError };
            devices.iter().for_each(|it| it.tell_contexts(|context| context.port_event(event)));
        }
        Order::Port { .. } => {}
        Order::Faults(text) => {
            let faults = text.parse::<Faults>().map_err(|error| error.to_string())?;
            between_forks(|| *lock(&FAULTS) = Some(faults));
            drivers().for_each(|driver| apply(driver));
        }
    }
    Ok(true)
}
