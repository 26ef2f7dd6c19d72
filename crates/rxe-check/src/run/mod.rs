//! What the processes of a run share: files in one directory, which reach across network namespaces
//! and outlive a process that is killed.
//!
//! | File | Holds |
//! |---|---|
//! | `plan` | The [`Plan`], written once by `rxe run` |
//! | `journal` | [`Record`]s, which every process appends and `rxe run` reads |
//! | `rxe-board` | The [`Board`], which every process maps |
//! | `orders-PID` | The socket on which a process takes [`Order`]s |

mod board;
mod orders;
mod records;

use std::ffi::c_int;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use self::board::Board;
pub(crate) use self::board::METERED;
pub use self::orders::{Order, Orders};
pub use self::records::{End, Finding, Frame, Half, Record};
use crate::{Limits, Rule};

/// A call that is to fail, having done nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailingCall {
    /// The function.
    pub verb: String,
    /// Which of a process's calls of it, from 1.
    pub number: u64,
    /// Whether all later ones fail too.
    pub onwards: bool,
    /// Its error.
    pub errno: c_int,
}

/// What the processes of a run are to do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The rules in force.
    pub rules: Vec<Rule>,
    /// The adapter to stand in for.
    pub limits: Option<Limits>,
    /// The calls that are to fail.
    pub failing_calls: Vec<FailingCall>,
    /// Whether to listen for [`Order`]s.
    pub takes_orders: bool,
}

/// A run's directory.
#[derive(Clone, Debug)]
pub struct Directory(PathBuf);

impl Directory {
    /// The environment variable that names it.
    pub const VARIABLE: &str = "RXE_TEST_RUN";
    /// The name of the file that each process has mapped.
    pub const BOARD: &str = "rxe-board";

    /// One that exists.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Makes one. A program may become another user, so it is open to whoever knows `path`, which
    /// must be in a directory that others cannot list.
    pub fn create(path: PathBuf, plan: &Plan) -> io::Result<Self> {
        fs::create_dir(&path)?;
        let plan = postcard::to_stdvec(plan).map_err(io::Error::other)?;
        for (name, content, mode) in [
            ("plan", plan, 0o644),
            ("journal", vec![], 0o666),
            (Self::BOARD, Board::blank(), 0o666),
        ] {
            fs::write(path.join(name), content)?;
            fs::set_permissions(path.join(name), Permissions::from_mode(mode))?;
        }
        fs::set_permissions(&path, Permissions::from_mode(0o1733))?;
        Ok(Self(path))
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Reads the plan.
    pub fn plan(&self) -> io::Result<Plan> {
        let other = |_| io::Error::other("it is of another version of rxe");
        postcard::from_bytes(&fs::read(self.0.join("plan"))?).map_err(other)
    }

    /// Maps the board.
    pub fn board(&self) -> io::Result<Board> {
        Board::map(&File::options().read(true).write(true).open(self.0.join(Self::BOARD))?)
    }

    /// Opens the journal for reading. Each record ends with a zero, for [`Record::decode`].
    pub fn journal(&self) -> io::Result<File> {
        File::open(self.0.join("journal"))
    }

    /// Adds a record in one write. It keeps no descriptor, which the program might close.
    pub(crate) fn append(&self, record: &Record) -> io::Result<()> {
        let bytes = postcard::to_stdvec_cobs(record).map_err(io::Error::other)?;
        File::options().append(true).open(self.0.join("journal"))?.write_all(&bytes)
    }
}
