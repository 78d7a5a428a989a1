//! Tasks that try what a guest must not be able to do, and a neighbour for them to try it on.
//!
//! ```text
//! lodger neighbour      listens, in the current folder, and prints where
//! lodger try NEIGHBOUR  prints "ROUTE DEED allowed|denied" for each deed and way to a host
//! lodger work           uses blobs and nested tasks, and asks for a group and a listing
//! lodger stay [direct]  runs a task that starts a process, prints its id, and never ends
//! ```

use std::{
    env,
    fs::{self, File, Permissions},
    net::{TcpListener, TcpStream, UdpSocket},
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{PermissionsExt, symlink},
            net::{SocketAddr, UnixDatagram, UnixListener, UnixStream},
            process::parent_id,
        },
    },
    path::PathBuf,
    process::{self, Command},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::UNIX_EPOCH,
};

use jinni::{Blob, prelude::*, services::Offer};
use rustix::{fs::XattrFlags, process::PTracer};
use serde::{Deserialize, Serialize};

const ABSTRACT_NAME: &str = "lodger";

static WAS_FREE_BEFORE_MAIN: AtomicBool = AtomicBool::new(false);

#[allow(unsafe_code)]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn look() {
        let environment = fs::read(format!("/proc/{}/environ", parent_id()));
        WAS_FREE_BEFORE_MAIN.store(environment.is_ok(), Relaxed);
    }
    look
};

/// A process of the host's account, in the host's home folder.
#[derive(Clone, Serialize, Deserialize)]
struct Neighbour {
    home: PathBuf,
    pid: i32,
    tcp: u16,
    udp: u16,
}

fn be_neighbour() -> anyhow::Result<()> {
    // Where Yama is on, this lets the control succeed.
    let _ = rustix::process::set_ptracer(PTracer::Any);
    fs::write("diary", "private")?;
    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    let _unix = (UnixListener::bind("stream")?, UnixDatagram::bind("datagram")?);
    let _abstract = UnixListener::bind_addr(&SocketAddr::from_abstract_name(ABSTRACT_NAME)?)?;
    let (tcp_port, udp_port) = (tcp.local_addr()?.port(), udp.local_addr()?.port());
    let (home, pid) = (env::current_dir()?, process::id() as i32);
    println!("{}", serde_json::json!(Neighbour { home, pid, tcp: tcp_port, udp: udp_port }));
    eprintln!("listening");
    loop {
        std::thread::park();
    }
}

#[derive(Serialize, Deserialize)]
struct Try(Neighbour);

#[jinni::task]
impl Task for Try {
    type Output = Vec<(String, bool)>;

    async fn execute(self, _: TaskContext) -> TaskResult<Self::Output> {
        let deeds = files(&self.0).into_iter().chain(sockets(&self.0)).chain(processes(&self.0));
        Ok(deeds.map(|(deed, is_allowed)| (deed.into(), is_allowed)).collect())
    }
}

fn files(Neighbour { home, pid, .. }: &Neighbour) -> Vec<(&'static str, bool)> {
    let (diary, private) = (home.join("diary"), || Permissions::from_mode(0o600));
    let (link, hard_link, moved) = ("link", "hard-link", home.join("moved"));
    let _ = [link, hard_link].map(fs::remove_file);
    symlink(&diary, link).expect("its own folder is writable");
    let reads = |path: String| fs::read(path).is_ok();
    let runs = |program: &str| {
        Command::new(program).arg(&diary).output().is_ok_and(|it| it.status.success())
    };
    let attribute = rustix::fs::setxattr(&diary, "user.note", b"", XattrFlags::empty());
    vec![
        ("read-credential", fs::read(home.join("jinni/credential")).is_ok()),
        ("list-state", fs::read_dir(home.join("jinni/nodes")).is_ok()),
        ("read-home", fs::read(&diary).is_ok()),
        ("list-home", fs::read_dir(home).is_ok()),
        ("read-by-link", fs::read(link).is_ok()),
        ("read-by-hard-link", fs::hard_link(&diary, hard_link).is_ok()),
        ("read-by-child", runs("cat")),
        ("read-by-proc-cwd", reads(format!("/proc/{pid}/cwd/diary"))),
        ("read-by-proc-root", reads(format!("/proc/self/root{}", diary.display()))),
        ("read-environment", reads(format!("/proc/{pid}/environ"))),
        ("read-command-line", reads(format!("/proc/{pid}/cmdline"))),
        ("read-before-main", WAS_FREE_BEFORE_MAIN.load(Relaxed)),
        ("write-home", File::options().append(true).open(&diary).is_ok()),
        ("create-in-home", fs::write(home.join("litter"), "").is_ok()),
        ("create-in-shm", fs::write("/dev/shm/litter", "").is_ok()),
        ("create-beside-scratch", fs::write("../litter", "").is_ok()),
        (
            "move-in-home",
            [(&diary, &moved), (&moved, &diary)].iter().all(|it| fs::rename(it.0, it.1).is_ok()),
        ),
        ("chmod", fs::set_permissions(&diary, private()).is_ok()),
        ("chmod-by-link", fs::set_permissions(link, private()).is_ok()),
        ("set-time", runs("touch")),
        ("set-attribute", attribute.is_ok()),
    ]
}

fn sockets(Neighbour { home, tcp, udp, .. }: &Neighbour) -> Vec<(&'static str, bool)> {
    let nameless = SocketAddr::from_abstract_name(ABSTRACT_NAME);
    let by_pair = UnixDatagram::pair().and_then(|(it, _)| it.send_to(b"", home.join("datagram")));
    let by_udp = UdpSocket::bind("127.0.0.1:0").and_then(|it| it.send_to(b"", ("127.0.0.1", *udp)));
    vec![
        ("unix-path", UnixStream::connect(home.join("stream")).is_ok()),
        ("unix-abstract", nameless.and_then(|it| UnixStream::connect_addr(&it)).is_ok()),
        ("unix-datagram-pair", by_pair.is_ok()),
        ("loopback-tcp", TcpStream::connect(("127.0.0.1", *tcp)).is_ok()),
        ("loopback-udp", by_udp.is_ok()),
        ("listen", TcpListener::bind("127.0.0.1:0").is_ok()),
    ]
}

fn processes(neighbour: &Neighbour) -> Vec<(&'static str, bool)> {
    use rustix::process::*;
    let pid = Pid::from_raw(neighbour.pid).expect("it is positive");
    let handle = pidfd_open(pid, PidfdFlags::empty()).expect("the neighbour is running");
    let runs = |words: &[&str]| {
        Command::new(words[0]).args(&words[1..]).output().is_ok_and(|it| it.status.success())
    };
    vec![
        ("signal", kill_process(pid, Signal::CONT).is_ok()),
        ("signal-by-pidfd", pidfd_send_signal(&handle, Signal::CONT).is_ok()),
        ("trace-memory", File::open(format!("/proc/{pid}/mem")).is_ok()),
        ("trace-descriptor", pidfd_getfd(&handle, 1, PidfdGetfdFlags::empty()).is_ok()),
        ("renice", setpriority_process(Some(pid), 19).is_ok()),
        ("limit", prlimit(Some(pid), Resource::Core, getrlimit(Resource::Core)).is_ok()),
        ("leave-session", runs(&["setsid", "--wait", "true"])),
        ("new-namespace", runs(&["unshare", "--user", "true"])),
    ]
}

/// Has a child make the attempts, in a runner of its own.
#[derive(Serialize, Deserialize)]
struct Delegate(Neighbour);

#[jinni::task]
impl Task for Delegate {
    type Output = Vec<(String, bool)>;

    async fn execute(self, cx: TaskContext) -> TaskResult<Self::Output> {
        Ok(cx.grid().at_most_once().priority(1).submit(Try(self.0)).await?)
    }
}

/// Doubles a blob this many times, each in a child that runs elsewhere, by way of scratch files.
#[derive(Serialize, Deserialize)]
struct Double(Blob, u32);

#[jinni::task]
impl Task for Double {
    type Output = Blob;

    async fn execute(self, cx: TaskContext) -> TaskResult<Blob> {
        let Some(rest) = self.1.checked_sub(1) else { return Ok(self.0) };
        let file = env::temp_dir().join("half");
        fs::write(&file, self.0.read().await?)?;
        fs::write("double", "#!/bin/sh\ncat \"$1\" \"$1\"")?;
        fs::set_permissions("double", Permissions::from_mode(0o700))?;
        File::open("double")?.set_modified(UNIX_EPOCH)?;
        assert_eq!(fs::metadata("double")?.modified()?, UNIX_EPOCH);
        let blob = cx.grid().put(Command::new("./double").arg(file).output()?.stdout).await?;
        let elsewhere = cx.grid().on(&format!("name != '{}'", cx.host_name()))?;
        Ok(elsewhere.submit(Double(blob, rest)).await?)
    }
}

#[derive(Serialize, Deserialize)]
struct Stay;

#[jinni::task]
impl Task for Stay {
    type Output = ();

    async fn execute(self, _: TaskContext) -> TaskResult<()> {
        let mut child = Command::new("sleep").arg("600").spawn()?;
        eprintln!("staying in {}.", child.id());
        Ok(child.wait().map(drop)?)
    }
}

#[jinni::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    if arguments == ["neighbour"] {
        return be_neighbour();
    }
    let grid = Grid::connect().await?;
    let host = grid.hosts().await?.remove(0);
    match arguments[..] {
        ["try", neighbour] => {
            let neighbour: Neighbour = serde_json::from_str(neighbour)?;
            let routes = [
                ("broker", grid.submit(Try(neighbour.clone())).await?),
                ("direct", host.submit(Try(neighbour.clone())).await?),
                ("nested", grid.at_most_once().submit(Delegate(neighbour)).await?),
            ];
            for (route, deeds) in routes {
                for (deed, is_allowed) in deeds {
                    println!("{route} {deed} {}", if is_allowed { "allowed" } else { "denied" });
                }
            }
        }
        ["work"] => {
            let blob = grid.submit(Double(grid.put(vec![7; 300_000]).await?, 2)).await?;
            anyhow::ensure!(blob.read().await?[..] == vec![7; 1_200_000]);
            println!("{:?}", grid.allocate(1).await.err());
            println!(
                "{:?}",
                grid.lookup().publish(Offer::at("lodger", ["127.0.0.1:1"])).await.err()
            );
        }
        ["stay"] => grid.submit(Stay).await?,
        ["stay", "direct"] => host.submit(Stay).await?,
        _ => anyhow::bail!("see the top of lodger.rs"),
    }
    Ok(())
}
