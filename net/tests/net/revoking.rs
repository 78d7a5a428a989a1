use std::{convert::Infallible, fs, os::unix::fs::PermissionsExt};

use jinni_net::*;
use jinni_proto::UserId;
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

/// A state folder.
struct Machine(Home, TempDir);

/// A process on one, which serves and dials.
struct Running {
    dialer: Dialer,
    addresses: Vec<String>,
    _server: AbortOnDropHandle<Infallible>,
}

impl Machine {
    fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self(Home::at(folder.path().join("state")), folder)
    }

    fn founder() -> Self {
        let machine = Self::empty();
        machine.0.create_grid().unwrap();
        machine
    }

    fn invitee(&self, name: &str) -> Self {
        let machine = Self::empty();
        machine.0.join(self.0.invite(name, Role::Member).unwrap()).unwrap();
        machine
    }

    fn credential(&self) -> Credential {
        self.0.membership().unwrap().unwrap().credential
    }

    fn revoke(&self, user: UserId) {
        self.0.revoke(self.credential().grid(), &[user]).unwrap();
    }

    fn start(&self) -> Running {
        let identity = Identity::ephemeral(&self.credential()).unwrap();
        let listener = Listener::loopback().unwrap();
        let addresses = listener.locator()();
        let server = tokio::spawn(Server::new(&identity).serve(listener));
        Running {
            dialer: Dialer::new(identity),
            addresses,
            _server: AbortOnDropHandle::new(server),
        }
    }
}

impl Running {
    async fn dial(&self, other: &Self) -> Result<Connection, DialError> {
        self.dialer.dial(&other.addresses, None).await
    }

    fn revocations(&self) -> &Revocations {
        self.dialer.identity().revocations()
    }

    async fn tell(&self, other: &Self) {
        self.revocations().hand_to(self.dial(other).await.unwrap()).await.unwrap();
    }
}

#[tokio::test]
async fn news_crosses_open_connections_both_ways_and_outlasts_a_restart() {
    let admin = Machine::founder();
    let machines = ["a", "b", "c"].map(|name| admin.invitee(name));
    let [a, b, c] = machines.each_ref().map(Machine::start);
    let _open = [a.dial(&b).await.unwrap(), c.dial(&b).await.unwrap()];
    let users = [(); 2].map(|()| UserId::random());
    for (count, (user, first)) in users.into_iter().zip([&a, &c]).enumerate() {
        admin.revoke(user);
        admin.start().tell(first).await;
        for node in [&a, &b, &c] {
            assert_eq!(node.revocations().beyond(count).await, count + 1);
        }
    }
    assert!(machines[0].start().revocations().contains(users[0]));
    assert!(machines[2].start().revocations().contains(users[1]));
}

#[tokio::test]
async fn a_revoked_user_is_cut_off_whichever_end_dialled() {
    let admin = Machine::founder();
    let [good, bad] = ["good", "bad"].map(|name| admin.invitee(name));
    let (user, good, bad) = (bad.credential().user(), good.start(), bad.start());

    let mut calls = Vec::new();
    for connection in [good.dial(&bad).await.unwrap(), bad.dial(&good).await.unwrap()] {
        let call = HealthClient::new(connection).watch(HealthCheckRequest::default()).await;
        calls.push(call.unwrap().into_inner());
        calls.last_mut().unwrap().message().await.unwrap();
    }
    admin.revoke(user);
    admin.start().tell(&good).await;
    for mut call in calls {
        assert!(call.message().await.is_err());
    }
    assert!(matches!(good.dial(&bad).await, Err(DialError::RevokedNode(_))));

    drop(bad.dial(&good).await);
    bad.revocations().beyond(0).await;
    assert!(matches!(bad.dial(&good).await, Err(DialError::Revoked(_))));
}

#[tokio::test]
async fn an_authority_restored_from_an_old_backup_adds_to_the_list_and_undoes_nothing() {
    let (admin, heir) = (Machine::founder(), Machine::empty());
    let [early, late] = ["early", "late"].map(|name| admin.invitee(name).credential().user());
    let backup = admin.0.back_up().unwrap().reveal();
    admin.revoke(early);
    heir.0.restore(backup.parse().unwrap()).unwrap();
    let users = heir.0.users(heir.credential().grid()).unwrap();
    heir.revoke(users.iter().find(|user| user.name == "late").unwrap().id);

    let (admin, heir) = (admin.start(), heir.start());
    let _meeting = heir.dial(&admin).await.unwrap();
    for node in [admin, heir] {
        node.revocations().beyond(1).await;
        assert!(node.revocations().contains(early) && node.revocations().contains(late));
    }
}

#[test]
fn a_backup_is_private_and_replaces_nothing() {
    let (admin, other) = (Machine::founder(), Machine::founder());
    let (member, file) = (other.invitee("ada"), admin.1.path().join("backup"));
    assert!(matches!(member.0.back_up(), Err(HomeError::NotAdmin(_))));
    admin.0.back_up().unwrap().save(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(&file).unwrap();
    assert!(other.0.back_up().unwrap().save(&file).is_err());
    assert_eq!(fs::read_to_string(&file).unwrap(), text);

    assert!(matches!(other.0.restore(text.parse().unwrap()), Err(HomeError::InAnotherGrid(_))));
    let (grid, user) = (other.credential().grid(), admin.credential().user());
    other.0.leave().unwrap();
    other.0.restore(text.parse().unwrap()).unwrap();
    assert!(other.0.founder_token(grid).is_ok());
    admin.0.restore(text.parse().unwrap()).unwrap();
    assert_eq!(admin.credential().user(), user);
}

#[test]
fn a_backup_survives_an_editor_and_shows_any_damage() {
    let admin = Machine::founder();
    admin.revoke(admin.invitee(" Büro 2 ").credential().user());
    let text = admin.0.back_up().unwrap().reveal();
    let edited = format!("\u{feff}\r\n{}\r\n\r\n", text.replace('\n', " \r\n"));
    assert_eq!(edited.parse::<Backup>().unwrap().reveal(), text);
    let fault = |text: &str| text.parse::<Backup>().err();
    assert_eq!(fault(&text.replace("Büro", "Buro")), Some(BackupError::Damaged));
    assert_eq!(fault(text.rsplit_once('\n').unwrap().0), Some(BackupError::Damaged));
    assert_eq!(fault("jinni-authority 2\n"), Some(BackupError::Format));
    assert_eq!(fault(""), Some(BackupError::NotABackup));
}

#[tokio::test]
async fn a_node_confirms_only_what_it_has_stored_and_keeps_trying() {
    let (admin, user) = (Machine::founder(), UserId::random());
    let machine = admin.invitee("full");
    let (node, grid) = (machine.start(), admin.credential().grid());
    // Not even root can write a file where a folder is.
    let obstacle = machine.0.path().join(format!("grids/{grid}/revoked"));
    fs::create_dir_all(&obstacle).unwrap();
    admin.revoke(user);
    let admin = admin.start();
    for _ in 0..2 {
        let told = admin.revocations().hand_to(admin.dial(&node).await.unwrap()).await;
        assert_eq!(told.unwrap_err().code(), tonic::Code::ResourceExhausted);
    }
    assert!(node.revocations().contains(user));

    fs::remove_dir(obstacle).unwrap();
    while !machine.credential().revocations().contains(user) {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    admin.tell(&node).await;
}

#[test]
fn no_admin_can_revoke_another() {
    let (admin, heir) = (Machine::founder(), Machine::empty());
    heir.0.restore(admin.0.back_up().unwrap().reveal().parse().unwrap()).unwrap();
    let heir = heir.credential();
    assert!(matches!(admin.0.revoke(heir.grid(), &[heir.user()]), Err(HomeError::Irrevocable)));
}
