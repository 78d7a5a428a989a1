//! Blobs and shared values, on one host.

use std::{
    fs,
    sync::atomic::{AtomicU32, Ordering},
};

use jinni::{AnyTask, Blob, Bytes, Error, Shared, prelude::*};
use serde::{Deserialize, Deserializer, Serialize};

use crate::grid;

fn content(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

#[jinni::task]
async fn contents(blob: Blob) -> TaskResult<Vec<u8>> {
    Ok(blob.read().await?.into())
}

#[jinni::task]
fn is_mapped(blob: Blob) -> TaskResult<bool> {
    let _bytes = blob.read_blocking()?;
    Ok(fs::read_to_string("/proc/self/maps")?.contains(&blob.hash()))
}

#[jinni::task]
async fn make(cx: TaskContext, size: usize) -> TaskResult<Blob> {
    Ok(cx.grid().put(content(size)).await?)
}

#[jinni::task]
async fn make_from_file(cx: TaskContext, size: usize) -> TaskResult<Blob> {
    fs::write("made", content(size))?;
    Ok(cx.grid().put_file("made").await?)
}

/// Passes its own blob to a child, and returns that and another child's.
#[jinni::task]
async fn pass_on(cx: TaskContext, given: Blob) -> TaskResult<(usize, Blob, Blob)> {
    let grid = cx.grid();
    let own = grid.put(content(70_000)).await?;
    let length = grid.submit(contents(own)).await?.len();
    Ok((
        length + grid.submit(contents(given.clone())).await?.len(),
        given,
        grid.submit(make(90_000)).await?,
    ))
}

#[test]
fn bytes_and_files_arrive_intact_at_every_size() {
    let (grid, file) = (grid(), tempfile::NamedTempFile::new().unwrap());
    for size in [0, 1, 16 << 10, (16 << 10) + 1, 3_000_001] {
        fs::write(&file, content(size)).unwrap();
        let from_file = grid.put_file_blocking(&file).unwrap();
        assert!(grid.submit(contents(from_file.clone())).wait().unwrap() == content(size));
        let from_bytes = grid.put_blocking(content(size)).unwrap();
        assert_eq!(from_bytes, from_file);
        assert_eq!(from_bytes.hash(), blake3::hash(&content(size)).to_string());
        assert!(grid.submit(contents(from_bytes)).wait().unwrap() == content(size));
    }
}

#[test]
fn a_task_reads_a_memory_map() {
    let grid = grid();
    assert!(grid.submit(is_mapped(grid.put_blocking(content(5000)).unwrap())).wait().unwrap());
}

#[test]
fn a_returned_handle_feeds_other_tasks_and_outlives_its_grid() {
    let grid = grid();
    let made = grid.submit(make(200_001)).wait().unwrap();
    let filed = grid.submit(make_from_file(200_002)).wait().unwrap();
    let erased = grid.submit(AnyTask::new(make(200_003))).wait().unwrap();
    let erased = grid.submit(AnyTask::new(contents(erased.downcast().unwrap()))).wait().unwrap();
    assert!(erased.downcast::<Vec<u8>>().unwrap() == content(200_003));
    assert!(grid.submit(contents(made.clone())).wait().unwrap() == content(200_001));
    drop(grid);
    assert!(made.read_blocking().unwrap() == content(200_001));
    assert!(filed.read_blocking().unwrap() == content(200_002));
}

#[test]
fn handles_pass_down_to_children_and_up_from_them() {
    let grid = grid();
    let given = grid.put_blocking(content(80_000)).unwrap();
    let (lengths, same, made) = grid.submit(pass_on(given.clone())).wait().unwrap();
    assert_eq!((lengths, same), (150_000, given));
    assert!(made.read_blocking().unwrap() == content(90_000));
}

static DECODINGS: AtomicU32 = AtomicU32::new(0);

#[derive(Serialize, Deserialize)]
struct Scene {
    #[serde(deserialize_with = "counted")]
    scale: u64,
    texture: Blob,
}

fn counted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    DECODINGS.fetch_add(1, Ordering::Relaxed);
    u64::deserialize(deserializer)
}

#[jinni::task]
async fn shade(scene: Shared<Scene>, index: usize) -> TaskResult<(u64, u32)> {
    let scene = scene.get().await?;
    let texel = u64::from(scene.texture.read().await?[index]);
    Ok((scene.scale * texel, DECODINGS.load(Ordering::Relaxed)))
}

#[test]
fn a_shared_value_is_decoded_once_in_a_runner_and_may_hold_blobs() {
    let grid = grid();
    let texture = grid.put_blocking(content(250)).unwrap();
    let scene = grid.share_blocking(&Scene { scale: 3, texture }).unwrap();
    let shaded = grid.map((0..250).map(|index| shade(scene.clone(), index))).blocking();
    assert!(shaded.map(Result::unwrap).eq((0..250).map(|index| (3 * index, 1))));
}

#[test]
fn a_file_that_changes_fails_only_the_tasks_that_need_it() {
    let (grid, file) = (grid(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, content(60_001)).unwrap();
    let blobs = [grid.put_file_blocking(&file).unwrap(), grid.put_blocking(content(7)).unwrap()];
    fs::write(&file, vec![0; 60_001]).unwrap();
    assert!(blobs[0].read_blocking().unwrap_err().to_string().contains("has changed"));
    let results: Vec<_> = grid.map(blobs.map(contents)).blocking().collect();
    assert!(
        matches!(&results[0], Err(Error::Blob(it)) if it.contains("has changed")),
        "{results:?}"
    );
    assert_eq!(results[1].as_ref().unwrap(), &content(7));
}

#[test]
fn what_cannot_be_a_blob_or_carry_a_handle_is_refused_with_the_reason() {
    let grid = grid();
    let refusal = |path| grid.put_file_blocking(path).unwrap_err().to_string();
    assert!(refusal("/no/such/file").starts_with("cannot read /no/such/file: No such file"));
    assert!(refusal("/dev/zero").contains("not a regular file"));
    let huge = grid.put_with_blocking(u64::MAX, |_, _| unreachable!());
    assert!(huge.unwrap_err().to_string().contains("64 GiB at most"));
    let json = serde_json::to_string(&grid.put_blocking(content(1)).unwrap());
    assert!(json.unwrap_err().to_string().contains("travels only in a task"));
}

#[derive(Clone, Serialize, Deserialize, PartialEq)]
#[serde(untagged)]
enum Load {
    Bulk { parts: Vec<Bytes>, json: Json },
    Nothing,
}

/// It serializes its bytes with another format, in the middle of ours.
#[derive(Clone, PartialEq)]
struct Json(Bytes);

impl Serialize for Json {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(&self.0).unwrap().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let numbers: Vec<u8> = serde_json::from_str(&String::deserialize(deserializer)?).unwrap();
        Ok(Self(numbers.into()))
    }
}

/// Returns the load, and how many transient files are mapped.
#[jinni::task]
async fn relay(cx: TaskContext, load: Load, depth: u32) -> TaskResult<(Load, usize)> {
    let mapped = fs::read_to_string("/proc/self/maps")?.matches(".once").count();
    let elsewhere = cx.grid().retries(1);
    Ok((if depth > 0 { elsewhere.submit(relay(load, depth - 1)).await?.0 } else { load }, mapped))
}

#[test]
fn large_bytes_arrive_as_memory_maps_and_come_back_whole() {
    let parts = [0, (1 << 20) - 1, 1 << 20, 3_000_001].map(|size| content(size).into()).into();
    let load = Load::Bulk { parts, json: Json(content(1 << 20).into()) };
    let (back, mapped) = grid().submit(relay(load.clone(), 1)).wait().unwrap();
    assert!(back == load);
    assert_eq!(mapped, 2);
}
