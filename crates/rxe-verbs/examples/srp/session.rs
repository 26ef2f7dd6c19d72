//! One initiator's connection. Requests and responses are SENDs, and the target moves the data: by
//! READ from the initiator's memory, and by WRITE to it.

use std::sync::Arc;
use std::time::Duration;

use rxe_verbs::cm::{ConnectRequest, Connection, Options};
use rxe_verbs::{Buffer, Cq, ErrorKind, QpKind, Remote, Request, Result, Rkey, Status};

use crate::disk::{Disk, Sense, Task};
use crate::message::{self, Command, Extent, Login, Message, Outcome};

/// How many requests the initiator may have under way. They are carried out in order.
const CREDITS: u32 = 32;
/// The most data in one READ or WRITE.
const CHUNK: usize = 512 << 10;
/// After this long an initiator is asked whether it is still there. It has as long to log in.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Session {
    pub connection: Arc<Connection>,
    requests: Cq,
    transfers: Cq,
    /// Absent only while it is posted.
    chunk: Option<Buffer>,
    disk: Arc<Disk>,
}

impl Session {
    pub fn accept(request: ConnectRequest, login: &Login, disk: Arc<Disk>) -> Result<Self> {
        let device = request.device()?;
        let pd = device.create_pd()?;
        let (requests, transfers) = (device.create_cq(CREDITS)?, device.create_cq(1)?);
        let qp = (pd.qp_builder(QpKind::Rc, &transfers).send_depth(1))
            .inline_bytes(message::MAX_RESPONSE)
            .receive_cq(&requests)
            .receive_depth(CREDITS)
            .build()?;
        for buffer in pd.create_buffers(CREDITS as usize, login.request_len as usize)? {
            qp.post_receive(0, buffer)?;
        }
        let chunk = Some(pd.create_buffer(CHUNK)?);
        let options = Options::default().private_data(login.acceptance(CREDITS)).timeout(PATIENCE);
        let connection = Arc::new(request.accept_with(qp, &options)?);
        Ok(Self { connection, requests, transfers, chunk, disk })
    }

    /// Serves until the initiator leaves, which flushes whatever is outstanding.
    pub fn serve(mut self) -> Result<()> {
        loop {
            match self.step() {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Failed(Status::Flushed) => {
                    return if self.connection.is_closed() { Ok(()) } else { Err(error) };
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Answers one request, and says whether more may come.
    fn step(&mut self) -> Result<bool> {
        let request = match self.requests.wait(PATIENCE) {
            // Any live peer acknowledges a WRITE of nothing, whatever its key.
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let nowhere = Remote { address: 0, rkey: Rkey(0) };
                return self.run(Request::write((), nowhere)).map(|_| true);
            }
            completion => completion?.into_buffer()?,
        };
        let outcome = match Message::parse(&request) {
            Message::Command(command) => self.execute(&command)?,
            // Every earlier command has finished, so there is nothing to abort or reset.
            Message::Management => Outcome::Managed,
            Message::Logout => return Ok(false),
            Message::Malformed => Outcome::Failed(Sense::BAD_REQUEST),
        };
        let response = outcome.response(&request);
        // The response gives a credit back, so the receive must be there first.
        self.connection.post_receive(0, request)?;
        self.run(Request::send(&response[..])).map(|_| true)
    }

    fn execute(&mut self, command: &Command) -> Result<Outcome> {
        let disk = Arc::clone(&self.disk);
        let (room, offered) = (Extent::total(&command.data_in), Extent::total(&command.data_out));
        let done = |read: u64, written: u64| Outcome::Done {
            unfilled: room - read,
            unused: offered - written,
        };
        let result = match disk.interpret(command.lun, &command.cdb) {
            Err(sense) => Err(sense),
            Ok(Task::Read { len, .. }) if len > room => Err(Sense::BAD_REQUEST),
            Ok(Task::Write { len, .. }) if len > offered => Err(Sense::BAD_REQUEST),
            Ok(Task::Reply(bytes)) => {
                let len = room.min(bytes.len() as u64);
                let fill = |chunk: &mut [u8], at: u64| {
                    chunk.copy_from_slice(&bytes[at as usize..][..chunk.len()]);
                    Ok(())
                };
                self.push(&command.data_in, len, fill)?.map(|()| done(len, 0))
            }
            Ok(Task::Read { start, len }) => {
                let fill = |chunk: &mut [u8], at| disk.read(chunk, start + at);
                self.push(&command.data_in, len, fill)?.map(|()| done(len, 0))
            }
            Ok(Task::Write { start, len, durable }) => {
                let keep = |chunk: &[u8], at| disk.write(chunk, start + at);
                let written = self.pull(&command.data_out, len, keep)?;
                written
                    .and_then(|()| if durable { disk.flush() } else { Ok(()) })
                    .map(|()| done(0, len))
            }
            Ok(Task::Flush) => disk.flush().map(|()| done(0, 0)),
        };
        Ok(result.unwrap_or_else(Outcome::Failed))
    }

    /// Writes `len` bytes to the initiator's memory. The inner error is the disk's.
    fn push(
        &mut self,
        to: &[Extent],
        len: u64,
        fill: impl Fn(&mut [u8], u64) -> Result<(), Sense>,
    ) -> Result<Result<(), Sense>> {
        for (at, piece) in Extent::pieces(to, len, CHUNK as u32) {
            let mut chunk = self.chunk(piece.len)?;
            if let Err(sense) = fill(&mut chunk, at) {
                self.chunk = Some(chunk);
                return Ok(Err(sense));
            }
            self.chunk = self.run(Request::write(chunk, piece.start))?;
        }
        Ok(Ok(()))
    }

    /// Reads `len` bytes from the initiator's memory. The inner error is the disk's.
    fn pull(
        &mut self,
        from: &[Extent],
        len: u64,
        keep: impl Fn(&[u8], u64) -> Result<(), Sense>,
    ) -> Result<Result<(), Sense>> {
        for (at, piece) in Extent::pieces(from, len, CHUNK as u32) {
            let chunk = self.chunk(piece.len)?;
            self.chunk = self.run(Request::read(chunk, piece.start))?;
            if let Some(Err(sense)) = self.chunk.as_ref().map(|chunk| keep(chunk, at)) {
                return Ok(Err(sense));
            }
        }
        Ok(Ok(()))
    }

    fn chunk(&mut self, len: u32) -> Result<Buffer> {
        let mut chunk = self.chunk.take().expect("a session ends when a transfer fails");
        chunk.set_len(len as usize).map(|()| chunk)
    }

    /// Carries a request out, and hands its buffer back.
    fn run(&self, request: Request<'_>) -> Result<Option<Buffer>> {
        self.connection.post(request)?;
        let mut completion = self.transfers.wait(None)?;
        completion.check().map(|()| completion.buffers.next())
    }
}
