use std::{
    fs,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use prost::Message;
use tempfile::TempDir;

use super::{checksum::Checksum, *};
use crate::{
    ErrorKind, Result,
    proto::BundleEntryProto,
    tensor::{DType, Tensor},
};

const SHARD: &str = "model.data-00000-of-00001";

fn integers(dims: &[i64], values: &[i32]) -> Tensor {
    Tensor::from_values(dims.to_vec(), values)
}

fn strings(items: &[&'static str]) -> Tensor {
    Tensor::from_strings(vec![items.len() as i64], items.iter().map(|&item| item.into()).collect()).unwrap()
}

fn saved(writer: &BundleWriter) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let prefix = folder.path().join("model");
    writer.write(&prefix).unwrap();
    (folder, prefix)
}

/// `grid` is 0..12 in a 3 by 4 matrix, cut into one row and two blocks of columns.
fn sample() -> (TempDir, PathBuf) {
    let mut writer = BundleWriter::new();
    writer.insert("bias", integers(&[2], &[7, 8])).unwrap();
    writer.insert_slice("grid", "3 4 0,1:-", integers(&[1, 4], &[0, 1, 2, 3])).unwrap();
    writer.insert_slice("grid", "3 4 1,2:1,3", integers(&[2, 3], &[5, 6, 7, 9, 10, 11])).unwrap();
    writer.insert_slice("grid", "3 4 1,2:0,1", integers(&[2, 1], &[4, 8])).unwrap();
    writer.insert_slice("words", "3 0,2", strings(&["a", ""])).unwrap();
    writer.insert_slice("words", "3 2,1", strings(&["bcd"])).unwrap();
    saved(&writer)
}

fn read(prefix: &Path, key: &str, spec: &str) -> Result<Vec<i32>> {
    Bundle::open(prefix)?.slice(key, spec)?.values()
}

fn edit_index(prefix: &Path, edit: impl FnOnce(&mut table::Table)) {
    let path = locate::index_path(prefix);
    let mut table = table::read(&fs::read(&path).unwrap()).unwrap();
    edit(&mut table);
    fs::write(path, table::write(&table)).unwrap();
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, phrases: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
}

#[test]
fn writes_the_bytes_that_tensorflow_does() {
    let mut writer = BundleWriter::new();
    writer.insert("s", strings(&["ab", "c"])).unwrap();
    writer.insert("w", integers(&[2], &[7, 8])).unwrap();
    let (folder, prefix) = saved(&writer);
    assert_eq!(
        fs::read(folder.path().join(SHARD)).unwrap(),
        b"\x02\x01\x03\x71\x7c\x67\x61\x62\x63\x07\x00\x00\x00\x08\x00\x00\x00"
    );
    let table = table::read(&fs::read(locate::index_path(&prefix)).unwrap()).unwrap();
    assert_eq!(table[&b""[..]], b"\x08\x01\x1a\x02\x08\x01");
    assert_eq!(table[&b"s"[..]], b"\x08\x07\x12\x04\x12\x02\x08\x02\x28\x09\x35\xd5\x30\xd8\x5f");
    assert_eq!(table[&b"w"[..]], b"\x08\x03\x12\x04\x12\x02\x08\x02\x20\x09\x28\x08\x35\x43\xeb\x53\x4b");
}

#[test]
fn slices_are_assembled_however_they_were_cut() {
    let (_folder, prefix) = sample();
    let bundle = Bundle::open(&prefix).unwrap();
    assert_eq!(bundle.entries().map(|entry| entry.key).collect::<Vec<_>>(), ["bias", "grid", "words"]);
    assert_eq!(
        bundle.entry("grid"),
        Some(Entry { key: "grid", dtype: DType::INT32, dims: &[3, 4], stored_size: 48 })
    );
    assert_eq!(read(&prefix, "grid", "").unwrap(), (0..12).collect::<Vec<_>>());
    assert_eq!(read(&prefix, "grid", "3 4 -:0,2").unwrap(), [0, 1, 4, 5, 8, 9]);
    assert_eq!(read(&prefix, "grid", "3 4 1,0:-").unwrap(), []);
    assert_eq!(read(&prefix, "bias", "2 1,1").unwrap(), [8]);
    assert_eq!(bundle.slice("words", "3 1,2").unwrap().strings().unwrap(), ["", "bcd"]);
    assert_fails(bundle.slice("grid", "4 4 -:0,2"), &["'grid' has the shape [3, 4]"]);
    assert_fails(bundle.tensor("gird"), &["nearest: 'grid'"]);
}

#[test]
fn large_slices_stream_before_and_after_verification() {
    let mut writer = BundleWriter::new();
    writer.insert("w", integers(&[8, 50_000], &(0..400_000).collect::<Vec<_>>())).unwrap();
    let (_folder, prefix) = saved(&writer);
    for (start, length) in [(1, 3), (9_000, 16_000), (100, 40_000)] {
        let bundle = Bundle::open(&prefix).unwrap();
        let expected: Vec<i32> = (1..7).flat_map(|row| (row * 50_000 + start..).take(length)).collect();
        for _ in 0..2 {
            let slice = bundle.slice("w", &format!("8 50000 1,6:{start},{length}")).unwrap();
            let mut streamed = Vec::new();
            slice.encode().unwrap().write_to(&mut streamed).unwrap();
            assert_eq!(Tensor::decode(&streamed.into()).unwrap().values::<i32>().unwrap(), expected);
        }
    }
}

#[test]
fn a_replaced_slice_leaves_the_rest() {
    let (_folder, prefix) = sample();
    let mut writer = BundleWriter::from_bundle(&Bundle::open(&prefix).unwrap());
    writer.insert_slice("grid", "3 4 0,2:2,1", integers(&[2, 1], &[-1, -2])).unwrap();
    writer.insert_slice("words", "3 0,1", strings(&["z"])).unwrap();
    assert_fails(
        writer.insert_slice("bias", "2 0,1", integers(&[2], &[1, 2])),
        &["int32 [1], not int32 [2]"],
    );
    let (_edited_folder, edited) = saved(&writer);
    let layout = |prefix| Bundle::open(prefix).unwrap().variables["grid"].layout.clone();
    assert_eq!(layout(&edited), layout(&prefix));
    assert_eq!(read(&edited, "grid", "").unwrap(), [0, 1, -1, 3, 4, 5, -2, 7, 8, 9, 10, 11]);
    assert_eq!(read(&edited, "bias", "").unwrap(), [7, 8]);
    assert_eq!(Bundle::open(&edited).unwrap().tensor("words").unwrap().strings().unwrap(), ["z", "", "bcd"]);
}

#[test]
fn a_partial_tensor_gives_only_the_slices_it_has() {
    let mut writer = BundleWriter::new();
    writer.insert_slice("w", "4 2,2", integers(&[2], &[5, 6])).unwrap();
    let (_folder, prefix) = saved(&writer);
    assert_eq!(read(&prefix, "w", "4 3,1").unwrap(), [6]);
    assert_fails(read(&prefix, "w", ""), &["'w' hold 2 elements where 4 are needed"]);
}

#[test]
fn variants_are_copied_but_not_read() {
    let (_folder, prefix) = sample();
    edit_index(&prefix, |table| {
        let entry = BundleEntryProto { dtype: DType::VARIANT.0, size: 8, crc32c: 1, ..Default::default() };
        table.insert(b"bias".to_vec(), entry.encode_to_vec());
    });
    let bundle = Bundle::open(&prefix).unwrap();
    assert_fails(bundle.tensor("bias"), &["'bias' is a variant"]);
    let (copy, _) = saved(&BundleWriter::from_bundle(&bundle));
    assert_eq!(fs::read(copy.path().join(SHARD)).unwrap()[..8], [7, 0, 0, 0, 8, 0, 0, 0]);
}

#[cfg(unix)]
#[test]
fn an_open_bundle_outlives_its_files() {
    let (folder, prefix) = sample();
    let bundle = Bundle::open(&prefix).unwrap();
    let copies = TempDir::new().unwrap();
    assert_eq!(bundle.copy_to(&prefix).unwrap_err().kind(), ErrorKind::Io(std::io::ErrorKind::AlreadyExists));
    bundle.copy_to(&copies.path().join("before")).unwrap();
    fs::remove_file(folder.path().join(SHARD)).unwrap();
    fs::write(folder.path().join(SHARD), [0; 100]).unwrap();
    bundle.copy_to(&copies.path().join("after")).unwrap();
    for name in ["before", "after"] {
        assert_eq!(read(&copies.path().join(name), "bias", "").unwrap(), [7, 8]);
    }
}

#[test]
fn damage_names_the_file_and_the_cause() {
    let (folder, prefix) = sample();
    let shard = folder.path().join(SHARD);
    let mut bytes = fs::read(&shard).unwrap();
    bytes[0] ^= 1;
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&shard, &bytes).unwrap();
    let bundle = Bundle::open(&prefix).unwrap();
    assert_fails(read(&prefix, "bias", ""), &[SHARD, "checksum of 'bias'"]);
    assert_fails(read(&prefix, "bias", "2 1,1"), &[SHARD, "checksum of 'bias'"]);
    assert_fails(bundle.tensor("words"), &[SHARD, "checksum of 'words'"]);
    assert_fails(BundleWriter::from_bundle(&bundle).write(&folder.path().join("copy")), &[SHARD, "checksum"]);
    fs::write(&shard, &bytes[..10]).unwrap();
    assert_fails(read(&prefix, "grid", ""), &[SHARD, "truncated"]);
    fs::remove_file(&shard).unwrap();
    assert_fails(Bundle::open(&prefix).unwrap().tensor("bias"), &[SHARD, "missing"]);
    edit_index(&prefix, |table| drop(table.insert(Vec::new(), b"\x08\x01\x10\x01".to_vec())));
    assert_fails(Bundle::open(&prefix), &["model.index", "big-endian"]);
    fs::write(locate::index_path(&prefix), b"").unwrap();
    assert_fails(Bundle::open(&prefix), &["model.index", "truncated"]);
}

#[test]
fn every_name_for_a_checkpoint_leads_to_its_prefix() {
    let (folder, prefix) = sample();
    let at = |name: &str| folder.path().join(name);
    for path in [at("model"), at("model.index"), at(SHARD), folder.path().to_owned()] {
        assert_eq!(locate(&path).unwrap(), Some(prefix.clone()));
    }
    fs::write(at("graph.pb"), b"\x0a\0").unwrap();
    assert_eq!([locate(&at("graph.pb")).unwrap(), locate(&at("absent")).unwrap()], [None, None]);
    BundleWriter::new().write(&at("other.ckpt-1")).unwrap();
    assert_fails(locate(folder.path()), &["'model', 'other.ckpt-1'"]);
    for recorded in ["model", "/elsewhere/run/model", r"C:\\run\\model"] {
        fs::write(at("checkpoint"), format!("model_checkpoint_path: \"{recorded}\"\r\n")).unwrap();
        assert_eq!(locate(folder.path()).unwrap(), Some(prefix.clone()));
        assert_eq!(locate(&at("checkpoint")).unwrap(), Some(prefix.clone()));
    }
    fs::write(at("checkpoint"), "model_checkpoint_path: 'gone'").unwrap();
    assert_fails(locate(folder.path()), &["'gone'", "the folder has 'model', 'other.ckpt-1'"]);
    fs::remove_file(at("model.index")).unwrap();
    assert_fails(Bundle::open(&locate(&prefix).unwrap().unwrap()), &["model.index", "missing"]);
}

#[test]
fn v1_checkpoints_are_recognised() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("old-00000-of-00001");
    fs::write(&file, table::write(&table::Table::new())).unwrap();
    for path in [&file, &folder.path().join("old"), folder.path()] {
        assert_fails(locate(path), &["old-00000-of-00001", "V1 checkpoint"]);
    }
    assert_fails(Bundle::open(&file), &["V1 checkpoint"]);
}

#[test]
fn a_mutated_index_never_panics() {
    let (_folder, prefix) = sample();
    let index = fs::read(locate::index_path(&prefix)).unwrap();
    let sealed_at = |end: usize| index[end..].starts_with(&Checksum::of(&index[..end]).to_le_bytes());
    let block_end = (1..index.len()).find(|&end| sealed_at(end)).unwrap();
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut random = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let mut opened = 0;
    for _ in 0..20_000 {
        let mut mutated = index.clone();
        for _ in 0..=random(3) {
            mutated[random(index.len())] = [0, 1, 2, 0x7f, 0xff, random(256) as u8][random(6)];
        }
        // A fresh checksum lets the damage reach the parser.
        let checksum = Checksum::of(&mutated[..block_end]);
        mutated[block_end..][..4].copy_from_slice(&checksum.to_le_bytes());
        let Ok(bundle) = Bundle::from_index(&prefix, Bytes::from(mutated)) else { continue };
        opened += 1;
        for entry in bundle.entries() {
            bundle.tensor(entry.key).and_then(|tensor| tensor.encode()?.to_vec()).ok();
        }
    }
    assert!(opened > 1_000, "{opened}");
}
