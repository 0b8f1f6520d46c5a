use bytes::Bytes;

use super::*;
use crate::{
    ErrorKind,
    io::{Payload, wire},
};

fn message(dtype: DType, dims: &[i64], value_fields: &[u8]) -> Bytes {
    let mut bytes = Vec::new();
    wire::put_integer(&mut bytes, 1, dtype.0 as u64);
    wire::put_bytes(&mut bytes, 2, &prost::Message::encode_to_vec(&Shape::from(dims.to_vec()).to_proto()));
    [&bytes, value_fields].concat().into()
}

fn decoded(dtype: DType, dims: &[i64], value_fields: &[u8]) -> Tensor {
    Tensor::decode(&message(dtype, dims, value_fields)).unwrap()
}

fn encoded(tensor: &Tensor) -> Vec<u8> {
    tensor.encode().unwrap().to_vec().unwrap()
}

#[test]
fn dtype_names() {
    assert_eq!(DType::all().count(), 33);
    for dtype in DType::all().flat_map(|dtype| [dtype, dtype.to_ref()]) {
        assert_eq!(DType::from_name(&dtype.to_string()), Some(dtype));
    }
    let names = [101, 11, 24, 77, i32::MIN].map(|number| DType(number).to_string());
    assert_eq!(names, ["float32_ref", "qint8", "float8_e5m2", "dtype(77)", "dtype(-2147483648)"]);
}

#[test]
fn shapes() {
    let partial = Shape::from(vec![-1, 3]);
    assert_eq!(format!("{partial} {} {}", Shape::from(vec![]), Shape::UNKNOWN), "[?, 3] [] <unknown rank>");
    assert_eq!(Shape::decode(b"\x18\x01").unwrap(), Shape::UNKNOWN);
    assert!(partial.is_compatible_with(&vec![2, 3].into()) && partial.is_compatible_with(&Shape::UNKNOWN));
    assert!(!partial.is_compatible_with(&vec![2, 4].into()) && !partial.is_compatible_with(&vec![3].into()));
    assert_eq!(partial.element_count(), None);
    assert_eq!(Shape::from(vec![1 << 40, 1 << 40]).element_count(), None);
    assert_eq!(Shape::from(vec![1 << 40, 1 << 40, 0]).element_count(), Some(0));
}

#[test]
fn lists_repeat_default_and_drop_surplus() {
    let packed_then_plain = b"\x3a\x02\x01\x02\x38\x03";
    assert_eq!(decoded(DType::INT16, &[6], packed_then_plain).integers().unwrap(), [1, 2, 3, 3, 3, 3]);
    assert_eq!(decoded(DType::INT32, &[2], packed_then_plain).values::<i32>().unwrap(), [1, 2]);
    assert_eq!(decoded(DType::INT32, &[0], packed_then_plain).values::<i32>().unwrap(), []);
    assert_eq!(decoded(DType::FLOAT32, &[3], b"").values::<f32>().unwrap(), [0.0; 3]);
    assert_eq!(decoded(DType::FLOAT32, &[2], b"\x2d\0\0\x80\x3f").values::<f32>().unwrap(), [1.0; 2]);
    assert_eq!(decoded(DType::STRING, &[3], b"\x42\x01a\x42\x02bc").strings().unwrap(), ["a", "bc", "bc"]);
    assert_eq!(decoded(DType::STRING, &[3], b"\x42\x01a\x42\x02bc").byte_size(), 5);
    assert_eq!(decoded(DType::STRING, &[2], b"\x22\x05\x01\x02abc").strings().unwrap(), ["a", "bc"]);
}

#[test]
fn new_tensors_encode_as_tensorflow_writes_them() {
    assert_eq!(encoded(&Tensor::scalar(-0.0f32)), b"\x08\x01\x12\0\x2a\x04\0\0\0\x80");
    assert_eq!(encoded(&Tensor::scalar(true)), b"\x08\x0a\x12\0\x5a\x01\x01");
    assert_eq!(
        encoded(&Tensor::from_values(vec![2], &[7u8, 8])),
        message(DType::UINT8, &[2], b"\x22\x02\x07\x08")
    );
    let int4 = Tensor::from_raw(DType(29), vec![2], vec![0x0f, 7].into()).unwrap();
    let sign_extended = b"\x3a\x0b\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x07";
    assert_eq!(encoded(&int4), message(DType(29), &[2], sign_extended));
    assert_eq!(decoded(DType(29), &[2], sign_extended).raw().unwrap().load().unwrap(), [0x0f, 7][..]);
    assert_eq!(int4.integers().unwrap(), [-1, 7]);
}

#[test]
fn every_numeric_dtype_survives_encoding() {
    for (dtype, size) in DType::all().filter_map(|dtype| Some((dtype, dtype.item_size()?))) {
        for count in 0..3 {
            let byte = if dtype == DType::BOOL { 1 } else { 0xff };
            let tensor =
                Tensor::from_raw(dtype, vec![count as i64], vec![byte; count * size].into()).unwrap();
            assert!(
                Tensor::decode(&encoded(&tensor).into()).unwrap().same_value(&tensor).unwrap(),
                "{dtype}"
            );
        }
    }
}

#[test]
fn stand_ins_replace_the_stored_bytes() {
    let with_run =
        |dims, run: &[u8]| message(DType::FLOAT32, dims, &[b"\x2a\x04", run, b"\xf8\x01\x05"].concat());
    for dims in [&[1], &[3]] {
        let stand_in = |_: &[u8]| Some(Payload::from(b"\0\0\0\x40".to_vec()));
        let tensor = Tensor::decode_with(&with_run(dims, b"junk"), stand_in).unwrap();
        assert_eq!(tensor.values::<f32>().unwrap(), vec![2.0; dims[0] as usize]);
        assert_eq!(encoded(&tensor), with_run(dims, b"\0\0\0\x40"));
    }
}

#[test]
fn comparison_is_bitwise_and_expands_nothing() {
    let huge = |list| decoded(DType::INT32, &[1 << 40], list);
    assert!(huge(b"\x38\x05").same_value(&huge(b"\x3a\x02\x05\x05")).unwrap());
    assert!(!huge(b"\x38\x05").same_value(&huge(b"\x3a\x02\x05\x06")).unwrap());
    assert!(huge(b"").same_value(&huge(b"\x38\0")).unwrap());
    assert!(Tensor::scalar(f32::NAN).same_value(&Tensor::scalar(f32::NAN)).unwrap());
    assert!(!Tensor::scalar(0.0f32).same_value(&Tensor::scalar(-0.0f32)).unwrap());
}

#[test]
fn faults_show_when_the_value_is_read() {
    let kind = |dims, fields| decoded(DType::INT32, dims, fields).raw().unwrap_err().kind();
    assert_eq!(kind(&[1 << 40], b""), ErrorKind::Limit);
    assert_eq!(kind(&[1 << 40, 1 << 40], b""), ErrorKind::Limit);
    assert_eq!(kind(&[-1], b""), ErrorKind::Format);
    assert_eq!(kind(&[2], b"\x22\x04\0\0\0\0"), ErrorKind::Format);
    assert_eq!(decoded(DType::STRING, &[1 << 40], b"").strings().unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(
        decoded(DType::STRING, &[1 << 40], b"\x22\x01\0").strings().unwrap_err().kind(),
        ErrorKind::Format
    );
}
