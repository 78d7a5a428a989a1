//! Misuse is refused at compile time, in words that say what to do.

use std::{env, fs, path::Path, process::Command};

/// What rustc says of a crate whose only dependency is the newest build of `jinni`.
fn complaints(source: &str) -> String {
    let test = env::current_exe().unwrap();
    let dependencies = test.parent().unwrap();
    let files = fs::read_dir(dependencies).unwrap().map(Result::unwrap);
    let library = files
        .filter(|file| {
            let name = file.file_name().into_string().unwrap();
            name.starts_with("libjinni-") && name.ends_with(".rlib")
        })
        .max_by_key(|file| file.metadata().and_then(|it| it.modified()).ok());
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("user.rs"), format!("use jinni::prelude::*;\n{source}")).unwrap();
    let beside_cargo = Path::new(env!("CARGO")).with_file_name("rustc");
    let output = Command::new(env::var_os("RUSTC").unwrap_or(beside_cargo.into()))
        .args(["user.rs", "--edition=2024", "--crate-type=lib", "--emit=metadata"])
        .args(["--error-format=short", "-Aunused-imports"])
        .arg(format!("-Ldependency={}", dependencies.display()))
        .arg(format!("--extern=jinni={}", library.unwrap().path().display()))
        .current_dir(&folder)
        .output();
    String::from_utf8(output.unwrap().stderr).unwrap()
}

#[track_caller]
fn assert_first_errors(cases: &[(&str, &str)]) {
    for (source, phrase) in cases {
        let complaints = complaints(source);
        let first = complaints.lines().find(|line| line.contains("error"));
        assert!(first.is_some_and(|it| it.contains(phrase)), "{source}\ngave:\n{complaints}");
    }
}

#[test]
fn proper_use_needs_no_other_crate_and_draws_no_warning() {
    let source = "
        #[jinni::task] pub fn add(a: u8, b: u8) -> u8 { a + b }
        #[jinni::task] pub async fn parse(_: TaskContext, text: String) -> TaskResult<u8> {
            Ok(text.parse()?)
        }
        #[jinni::mapper(reduce = u64::max)] pub fn scale(by: &[u64], n: u64) -> u64 { by[0] * n }
        #[jinni::setup] fn prepare() -> std::io::Result<()> { Ok(()) }
        pub fn run(grid: Grid) {
            let _ = (grid.submit(add(1, 2)), grid.par_range(0..9).map_reduce(scale(vec![2])));
        }";
    assert_eq!(complaints(source), "");
}

#[test]
fn what_is_no_task_is_called_so() {
    let unregistered = "
        use jinni::__private::serde;
        #[derive(serde::Serialize, serde::Deserialize)] #[serde(crate = \"serde\")] struct Job;
        impl Task for Job {
            type Output = ();
            async fn execute(self, _: TaskContext) -> TaskResult<()> { Ok(()) }
        }";
    assert_first_errors(&[
        (unregistered, "hosts would not find the task `Job`"),
        ("fn f() -> u8 { 1 } fn g(grid: Grid) { grid.submit(f()); }", "`u8` is not a task"),
        ("fn g(grid: Grid) { grid.submit(|| 1); }", "is not a task"),
        ("fn g(grid: Grid) { grid.par_range(0..1).map(|n: u64| n); }", "is not a mapper"),
        (
            "#[jinni::mapper] fn f(_: u64) {}
            fn g(grid: Grid) { grid.par_range(0..1).map_reduce(f()); }",
            "does not say how to combine",
        ),
    ]);
}

#[test]
fn what_cannot_travel_is_pointed_out() {
    assert_first_errors(&[
        ("#[jinni::task] fn f(_: &str) {}", "a borrowed value cannot travel"),
        ("#[jinni::task] fn f(_: std::borrow::Cow<'_, str>) {}", "a borrowed value cannot travel"),
        ("#[jinni::task] fn f() -> &'static str { \"\" }", "a borrowed value cannot travel"),
        ("#[jinni::task] fn f() -> Result<Vec<&'static u8>, u8> { Err(0) }", "a borrowed value"),
        ("#[jinni::mapper] fn f(_: &str) {}", "a borrowed value cannot travel"),
        ("struct S; #[jinni::task] fn f(_: u8, _: S) {}", "`S` cannot travel"),
        ("struct S; #[jinni::task] fn f() -> S { S }", "`S` cannot travel"),
        ("struct S; #[jinni::task] fn f() -> TaskResult<S> { Ok(S) }", "`S` cannot travel"),
    ]);
}

#[test]
fn the_wrong_kind_of_item_is_explained() {
    assert_first_errors(&[
        ("#[jinni::task] fn f<T>(_: T) {}", "cannot be generic"),
        ("#[jinni::task] fn f(_: impl Copy) {}", "cannot be generic"),
        ("struct S<T>(T); #[jinni::task] impl<T> Task for S<T> {}", "cannot be generic"),
        ("struct S; impl S { #[jinni::task] fn f(&self) {} }", "cannot be a method"),
        ("#[jinni::task] struct S;", "goes on a function, or on `impl Task"),
        ("struct S; #[jinni::task] impl Unpin for S {}", "goes on a function, or on `impl Task"),
        ("#[jinni::task] fn f(_: u8, _: TaskContext) {}", "must be the first parameter"),
        ("#[jinni::task] unsafe fn f() {}", "cannot be `unsafe`"),
        ("#[jinni::mapper] fn f() {}", "last parameter is the item"),
        ("#[jinni::mapper] async fn f(_: u64) {}", "cannot be async"),
        ("#[jinni::mapper(fold = 1)] fn f(_: u64) {}", "the only option is `reduce"),
        ("#[jinni::setup] fn f(_: u8) {}", "takes no parameters"),
        ("#[jinni::main] fn f() {}", "goes on `fn main`"),
    ]);
}
