//! Two connected queue pairs, on a device that no other test can reach.

use std::time::{Duration, Instant};

use rxe_verbs::*;

/// Far longer than anything takes, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub device: Device,
    pub pd: Pd,
    pub a: End,
    pub b: End,
}

pub struct End {
    pub qp: Qp,
    pub cq: Cq,
}

impl Rig {
    pub fn new() -> Result<Self> {
        Self::on(Device::options().embedded().open()?, QpKind::Rc)
    }

    pub fn on(device: Device, kind: QpKind) -> Result<Self> {
        let pd = device.create_pd()?;
        let (a, b) = (End::new(&pd, kind)?, End::new(&pd, kind)?);
        if kind != QpKind::Ud {
            connect(&a.qp, &b.qp)?;
        }
        Ok(Self { device, pd, a, b })
    }

    pub fn buffer(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.pd.create_buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Runs a request on a connection of its own, which it may fail.
    pub fn attempt(&self, request: Request<'_>) -> Result<Status> {
        let (a, b) = (End::new(&self.pd, QpKind::Rc)?, End::new(&self.pd, QpKind::Rc)?);
        connect(&a.qp, &b.qp)?;
        Ok(a.run(request)?.status)
    }
}

impl End {
    /// Each end has a shard of its own, so the two run at once.
    pub fn new(pd: &Pd, kind: QpKind) -> Result<Self> {
        let cq = pd.device().create_cq(256)?;
        let domain = pd.device().create_thread_domain();
        Ok(Self { qp: pd.qp_builder(kind, &cq).thread_domain(&domain).build()?, cq })
    }

    pub fn next(&self) -> Result<Completion> {
        self.cq.wait(PATIENCE)
    }

    pub fn run(&self, request: Request<'_>) -> Result<Completion> {
        self.qp.post(request)?;
        self.next()
    }
}

pub fn connect(a: &Qp, b: &Qp) -> Result<()> {
    a.connect(b.endpoint()).and_then(|()| b.connect(a.endpoint()))
}

/// Bytes in which a shift of any likely size shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub fn contents(region: &SharedRegion) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_micros(100));
    }
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, impl Into<Error>>, cause: &str) {
    let text = outcome.map_err(Into::into).unwrap_err().to_string();
    assert!(text.contains(cause), "{text}");
}
