//! Both directions through the public functions.

use super::{Unknown, first_field, parse, print};
use crate::{ErrorKind, Result, io::wire};

const GRAPH: &str = "tensorflow.GraphDef";
const NODE: &str = "tensorflow.NodeDef";
const ATTR: &str = "tensorflow.AttrValue";
const TENSOR: &str = "tensorflow.TensorProto";
const META_INFO: &str = "tensorflow.MetaGraphDef.MetaInfoDef";

const SAMPLE: &str = r#"node {
  name: "café"
  op: "Const"
  input: "^a"
  attr {
    key: "dtype"
    value {
      type: DT_FLOAT
    }
  }
  attr {
    key: "value"
    value {
      tensor {
        dtype: DT_FLOAT
        tensor_shape {
          dim {
            size: -1
          }
          dim {
          }
        }
        tensor_content: "\000\303\251\n\"\'\\~"
        float_val: 0.1
        float_val: -inf
        double_val: 1e-07
        bool_val: false
        uint64_val: 18446744073709551615
      }
    }
  }
}
versions {
  producer: 27
}
"#;

fn parsed(message_type: &str, text: &str) -> Vec<u8> {
    parse(message_type, text.as_bytes()).unwrap()
}

fn printed_with(message_type: &str, wire: &[u8], unknown: Unknown) -> Result<String> {
    let mut out = Vec::new();
    print(message_type, wire, unknown, &mut out).map(|()| String::from_utf8(out).unwrap())
}

/// The text on one line.
fn printed(message_type: &str, wire: &[u8]) -> String {
    printed_with(message_type, wire, Unknown::Refuse)
        .unwrap()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn printed_text_survives_a_round_trip() {
    assert_eq!(printed_with(GRAPH, &parsed(GRAPH, SAMPLE), Unknown::Refuse).unwrap(), SAMPLE);
}

#[test]
fn every_syntax_gives_the_same_bytes() {
    for text in [
        &b"node { name: 'ab' } node {}"[..],
        b"node:<name:\"a\" 'b';>,node:{};",
        b"node [{name: 'ab'}, <>] node: []",
        b"\xef\xbb\xbf# \xff\r\nnode: [ { name # x\r\n : '\\141\\x62' } , { input [] op: '' } ] #",
    ] {
        assert_eq!(parse(GRAPH, text).unwrap(), b"\x0a\x04\x0a\x02ab\x0a\x00");
    }
    assert_eq!(parse(ATTR, b"s: '\xff'").unwrap(), b"\x12\x01\xff");
}

#[test]
fn numbers_have_many_spellings() {
    assert_eq!(parsed(TENSOR, "int_val: [0x1F, 017, +3, -0]"), b"\x3a\x04\x1f\x0f\x03\x00");
    assert_eq!(parsed(TENSOR, "int_val: - 1"), b"\x3a\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01");
    assert_eq!(parsed(TENSOR, "bool_val: [t, True, 1, f, false, 0]"), b"\x5a\x06\x01\x01\x01\0\0\0");
    assert_eq!(parsed(TENSOR, "dtype: 3"), parsed(TENSOR, "dtype: DT_INT32"));
    assert_eq!(parsed("tensorflow.StructuredValue", "int64_value: -2"), b"\x60\x03");
    assert_eq!(
        printed(TENSOR, &parsed(TENSOR, "dtype: 999 float_val: [1f, .5, -Infinity, NaN, 1e39, -0]")),
        "dtype: 999 float_val: 1.0 float_val: 0.5 float_val: -inf float_val: nan float_val: inf float_val: -0.0"
    );
    // Read directly as a float this would round up; as a double it is a tie, which rounds down.
    assert_eq!(parsed(ATTR, "f: 1.00000005960464477539062500001"), b"\x25\0\0\x80\x3f");
}

#[test]
fn repeats_are_merged() {
    assert_eq!(parsed(NODE, "op: 'x' name: 'a' op: 'y'"), b"\x0a\x01a\x12\x01y");
    assert_eq!(parsed(TENSOR, "int_val: 1 dtype: 3 int_val: [2, 3]"), b"\x08\x03\x3a\x03\x01\x02\x03");
    assert_eq!(
        parsed(GRAPH, "versions { producer: 1 min_consumer: 2 } versions { producer: 0 }"),
        b"\x22\x02\x10\x02"
    );
    assert_eq!(parsed(ATTR, "s: 'a' i: 0"), b"\x18\x00");
    assert_eq!(
        parsed(ATTR, "list { i: 1 } b: true list { i: 2 } list { i: 3 }"),
        b"\x0a\x04\x1a\x02\x02\x03"
    );
    assert_eq!(
        parsed(NODE, "attr { key: 'b' value { i: 1 } } attr { key: 'a' } attr { value { i: 2 } key: 'b' }"),
        b"\x2a\x07\x0a\x01b\x12\x02\x18\x02\x2a\x05\x0a\x01a\x12\x00"
    );
}

#[test]
fn long_values_get_minimal_lengths() {
    for length in [123, 127, 128, 16_383, 16_384, 300_000] {
        let (mut tensor, mut attr) = (Vec::new(), Vec::new());
        wire::put_bytes(&mut tensor, 4, &vec![1; length]);
        wire::put_bytes(&mut attr, 8, &tensor);
        let text = format!("tensor {{ tensor_content: \"{}\" }}", "\\001".repeat(length));
        assert_eq!(parsed(ATTR, &text), attr);
        assert_eq!(printed(ATTR, &attr), text);
    }
}

#[test]
fn any_is_expanded_when_its_type_is_known() {
    let text = "any_info { [type.googleapis.com/tensorflow.VersionDef] { producer: 1 } }";
    let wire = b"\x1a\x2f\x0a\x29type.googleapis.com/tensorflow.VersionDef\x12\x02\x08\x01";
    assert_eq!(parsed(META_INFO, text), wire);
    assert_eq!(printed(META_INFO, wire), text);
    let foreign = r#"any_info { type_url: "a/b.C" value: "\001" }"#;
    assert_eq!(printed(META_INFO, &parsed(META_INFO, foreign)), foreign);
}

#[test]
fn faults_in_text_are_located() {
    for (text, message) in [
        ("node {\n  nam: 'a'", "line 2, column 3: tensorflow.NodeDef has no field named 'nam'"),
        ("node { name: 'é' >", "line 1, column 18: expected a field of tensorflow.NodeDef or '}', found '>'"),
        ("node", "line 1, column 5: expected '{' to open a tensorflow.NodeDef, found the end of the text"),
        ("node { name: 'a\n' }", "line 1, column 16: the string has no closing quote"),
        ("node { name: '\\377' }", "line 1, column 14: the string for 'name' is not valid UTF-8"),
        ("version 1", "line 1, column 9: expected ':' after 'version', found '1'"),
        ("version: 1.5", "line 1, column 10: expected a 32-bit integer for 'version', found '1.5'"),
        (
            "version: 2147483648",
            "line 1, column 10: the number is out of range: 'version' takes a 32-bit integer",
        ),
        ("n\0o\0d\0e\0", "line 1, column 1: the text is encoded as UTF-16; save it as UTF-8"),
    ] {
        let error = parse(GRAPH, text.as_bytes()).unwrap_err();
        assert_eq!((error.kind(), error.to_string().as_str()), (ErrorKind::Format, message));
    }
    for text in ["uint32_val: -1", "int64_val: 9223372036854775808", "uint64_val: 18446744073709551616"] {
        assert!(parse(TENSOR, text.as_bytes()).unwrap_err().to_string().contains("out of range"), "{text}");
    }
}

#[test]
fn nesting_is_limited() {
    const TYPE: &str = "tensorflow.FullTypeDef";
    let nested = |depth| "args {".repeat(depth) + &"}".repeat(depth);
    let deepest = parsed(TYPE, &nested(100));
    assert!(printed_with(TYPE, &deepest, Unknown::Refuse).is_ok());
    assert_eq!(parse(TYPE, nested(101).as_bytes()).unwrap_err().kind(), ErrorKind::Limit);
    let mut deeper = Vec::new();
    wire::put_bytes(&mut deeper, 2, &deepest);
    assert_eq!(printed_with(TYPE, &deeper, Unknown::Refuse).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn printing_follows_the_rules_for_merging() {
    assert_eq!(printed(NODE, b"\x12\x01x\x0a\x01a\x12\x01y\x22\x00"), r#"name: "a" op: "y""#);
    assert_eq!(printed(TENSOR, b"\x38\x01\x3a\x01\x02\x08\x00"), "int_val: 1 int_val: 2");
    assert_eq!(
        printed(GRAPH, b"\x22\x02\x10\x02\x22\x02\x08\x01"),
        "versions { producer: 1 min_consumer: 2 }"
    );
    assert_eq!(printed(ATTR, b"\x12\x01a\x18\x00"), "i: 0");
    assert_eq!(
        printed(NODE, b"\x2a\x07\x0a\x01b\x12\x02\x18\x02\x2a\x03\x0a\x01a\x2a\x03\x0a\x01b"),
        r#"attr { key: "a" value { } } attr { key: "b" value { } }"#
    );
}

#[test]
fn unknown_fields_are_refused_or_dropped() {
    let graph = b"\x0a\x08\x3a\x03\x98\x06\x01\x0a\x01a";
    let error = printed_with(GRAPH, graph, Unknown::Refuse).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_eq!(
        error.to_string(),
        "NodeDef 'a': a tensorflow.FullTypeDef has unknown field 99, which text format cannot hold; \
         pass drop_unknown=True (--drop-unknown on the command line) or save as binary"
    );
    let dropped = printed_with(GRAPH, graph, Unknown::Drop).unwrap();
    assert_eq!(dropped, "node {\n  name: \"a\"\n  experimental_type {\n  }\n}\n");
}

#[test]
fn damaged_wire_data_is_refused() {
    for (message_type, wire) in
        [(GRAPH, &b"\x0a\x05a"[..]), (NODE, b"\x0a\x01\xff"), (TENSOR, b"\x2a\x03abc")]
    {
        assert_eq!(printed_with(message_type, wire, Unknown::Drop).unwrap_err().kind(), ErrorKind::Format);
    }
}

#[test]
fn mutated_input_never_panics() {
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % bound
    };
    let mut mutated = |original: &[u8]| {
        let mut bytes = original.to_vec();
        for _ in 0..=below(3) {
            let at = below(bytes.len());
            let from = below(original.len());
            let piece = &original[from..original.len().min(from + below(60))];
            match below(4) {
                0 => bytes[at] = below(256) as u8,
                1 => bytes[at] = original[from],
                2 => bytes.truncate(at + 1),
                _ => drop(bytes.splice(at..at, piece.iter().copied())),
            }
        }
        bytes
    };
    let wire = parsed(GRAPH, SAMPLE);
    for _ in 0..20_000 {
        let text = mutated(SAMPLE.as_bytes());
        first_field(&text);
        if let Ok(wire) = parse(GRAPH, &text) {
            printed_with(GRAPH, &wire, Unknown::Refuse).unwrap();
        }
        if let Ok(text) = printed_with(GRAPH, &mutated(&wire), Unknown::Drop) {
            assert_eq!(printed_with(GRAPH, &parsed(GRAPH, &text), Unknown::Refuse).unwrap(), text);
        }
    }
}
