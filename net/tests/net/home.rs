use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use jinni_net::{Home, HomeError, Identity, Role};
use tempfile::TempDir;

fn machine() -> (Home, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Home::at(folder.path().join("state")), folder)
}

fn founder() -> (Home, TempDir) {
    let (home, folder) = machine();
    home.create_grid().unwrap();
    (home, folder)
}

fn everything_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| [everything_in(&path), vec![path]].concat()).collect()
}

#[test]
fn an_invited_machine_joins_and_leaves() {
    let ((admin, _a), (home, _b)) = (founder(), machine());
    assert!(home.membership().unwrap().is_none());
    let token = admin.invite("ada", Role::Member).unwrap();
    home.join(token.clone()).unwrap();
    let joined = home.membership().unwrap().unwrap().credential;
    assert_eq!((joined.grid(), joined.name()), (token.credential.grid(), "ada"));
    assert!(home.leave().unwrap());
    assert!(!home.leave().unwrap());
    assert!(home.membership().unwrap().is_none());
}

#[test]
fn only_the_admin_invites() {
    let ((admin, _a), (home, _b)) = (founder(), machine());
    assert!(matches!(home.invite("bob", Role::Member), Err(HomeError::NoGrid)));
    home.join(admin.invite("ada", Role::Member).unwrap()).unwrap();
    assert!(matches!(home.invite("bob", Role::Member), Err(HomeError::NotAdmin(_))));
}

#[test]
fn joining_replaces_only_a_grid_that_never_invited_anyone() {
    let ((first, _a), (second, _b), (unused, _c)) = (founder(), founder(), founder());
    let tokens = [&first, &second].map(|home| home.invite("ada", Role::Member).unwrap());
    unused.join(tokens[0].clone()).unwrap();
    unused.join(tokens[0].clone()).unwrap();
    for home in [first, unused] {
        assert!(matches!(home.join(tokens[1].clone()), Err(HomeError::InAnotherGrid(_))));
    }
}

#[test]
fn an_admin_who_leaves_keeps_the_authority() {
    let (admin, _folder) = founder();
    let token = admin.invite("ada", Role::Member).unwrap();
    admin.leave().unwrap();
    assert_eq!(admin.join(token).unwrap().role(), Role::Admin);
    assert!(admin.invite("bob", Role::Guest).is_ok());
}

#[test]
fn tokens_carry_the_remembered_locators_latest_first() {
    let (admin, _folder) = founder();
    let grid = admin.membership().unwrap().unwrap().credential.grid();
    for locator in ["old:1", "new:1", "old:1"] {
        admin.remember(grid, &[locator.into()]).unwrap();
    }
    assert_eq!(admin.invite("ada", Role::Member).unwrap().locators, ["new:1", "old:1"]);
}

#[test]
fn a_seat_keeps_its_key_and_is_never_shared() {
    let (home, _folder) = machine();
    let credential = home.create_grid().unwrap().credential;
    let node = |seat: &jinni_net::Seat| Identity::new(&credential, &seat.key).unwrap().peer().node;
    let (first, second) = (home.seat("up").unwrap(), home.seat("up").unwrap());
    let id = node(&first);
    assert!(id != node(&second) && first.folder != second.folder);
    drop(first);
    assert_eq!(node(&home.seat("up").unwrap()), id);
}

#[test]
fn only_the_owner_can_read_the_state() {
    let (home, folder) = founder();
    home.invite("ada", Role::Member).unwrap();
    home.seat("up").unwrap();
    for path in everything_in(folder.path()) {
        let metadata = path.metadata().unwrap();
        let expected = if metadata.is_dir() { 0o700 } else { 0o600 };
        let mode = metadata.permissions().mode() & 0o777;
        assert!(mode == expected || metadata.len() == 0, "{path:?} has mode {mode:o}");
    }
}

#[test]
fn damaged_state_is_reported_and_can_be_left() {
    let (home, folder) = founder();
    let damage = |name| {
        let path = everything_in(folder.path()).into_iter().find(|path| path.ends_with(name));
        fs::write(path.unwrap(), "garbage").unwrap();
    };
    damage("authority");
    assert!(matches!(home.invite("ada", Role::Member), Err(HomeError::Format(_))));
    damage("credential");
    assert!(matches!(home.membership(), Err(HomeError::Stored(_))));
    assert!(home.leave().unwrap());
}

#[test]
fn a_mangled_state_file_is_read_or_reported() {
    let (home, folder) = founder();
    let grid = home.membership().unwrap().unwrap().credential.grid();
    home.remember(grid, &["192.0.2.1:4160".into()]).unwrap();
    let is_usable =
        || home.membership().is_ok() & home.founder_token(grid).is_ok() & home.seat("up").is_ok();
    assert!(is_usable());
    let mut files = everything_in(folder.path());
    files.retain(|path| fs::read(path).is_ok_and(|content| !content.is_empty()));
    assert!(files.len() >= 3, "{files:?}");
    for path in files {
        let whole = fs::read(&path).unwrap();
        jinni_mangle::bytes(&[&whole], 60, |content| {
            fs::write(&path, content).unwrap();
            is_usable() && content == whole
        });
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn a_damaged_backup_is_read_or_refused_even_with_a_check_line_to_match() {
    let (home, _folder) = founder();
    home.invite("ada", Role::Guest).unwrap();
    let whole = home.back_up().unwrap().reveal();
    jinni_mangle::text(&[whole.rsplit_once('\n').unwrap().0], 500, |text| {
        let checked = format!("{text}\ncheck {}", blake3::hash(text.as_bytes()));
        checked.parse::<jinni_net::Backup>().is_ok()
    });
}
