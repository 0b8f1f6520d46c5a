//! TensorFlow's descriptors, reduced to what reading and writing text needs.

use std::sync::LazyLock;

use foldhash::HashMap;
use prost::Message as _;
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet,
    field_descriptor_proto::{Label, Type},
};

use crate::{Error, Result, io::wire};

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let descriptors = include_bytes!("../../../schema/descriptors.pb");
    Schema::new(&FileDescriptorSet::decode(&descriptors[..]).expect("the build decodes the same bytes"))
});

pub struct Schema {
    pub messages: Vec<MessageType>,
    pub enums: Vec<EnumType>,
}

pub struct MessageType {
    pub name: String,
    /// In order of number. A position in this list is a field's slot.
    pub fields: Vec<FieldType>,
    slot_by_number: Vec<Option<u16>>,
    pub is_map_entry: bool,
    pub is_any: bool,
    /// proto2 lets a string hold any bytes.
    pub requires_utf8: bool,
}

pub struct FieldType {
    pub name: String,
    pub number: u32,
    pub slot: u16,
    pub kind: Kind,
    pub repeated: bool,
    pub is_map: bool,
    /// A zero or empty value means the same as none, so it is left out.
    pub omits_default: bool,
    /// The bit of its oneof among the message's, or zero.
    pub oneof: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Number(Number),
    String,
    Bytes,
    /// An index into [`Schema::messages`].
    Message(u16),
}

/// The types that can be packed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Integer {
        signed: bool,
        wide: bool,
        encoding: Encoding,
    },
    Float,
    Double,
    Bool,
    /// An index into [`Schema::enums`].
    Enum(u16),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Varint,
    ZigZag,
    Fixed,
}

pub struct EnumType {
    pub name: String,
    pub numbers: HashMap<Box<[u8]>, i32>,
    pub names: HashMap<i32, String>,
}

/// Declarations under their full names. Messages carry whether their file is proto3.
#[derive(Default)]
struct Declarations<'a> {
    messages: Vec<(String, &'a DescriptorProto, bool)>,
    enums: Vec<(String, &'a EnumDescriptorProto)>,
    index_by_name: HashMap<String, u16>,
}

impl Schema {
    pub fn get() -> &'static Self {
        &SCHEMA
    }

    pub fn find(&self, name: &[u8]) -> Option<&MessageType> {
        self.messages.iter().find(|message| message.name.as_bytes() == name)
    }

    pub fn require(&self, name: &str) -> Result<&MessageType> {
        let known = self.messages.iter().map(|message| message.name.as_str());
        self.find(name.as_bytes()).ok_or_else(|| Error::not_found("message type", name, known))
    }

    /// The type that an `Any` with this URL holds.
    pub fn find_by_url(&self, url: &[u8]) -> Option<&MessageType> {
        self.find(&url[memchr::memrchr(b'/', url)? + 1..])
    }

    fn new(descriptors: &FileDescriptorSet) -> Self {
        let mut declared = Declarations::default();
        for file in &descriptors.file {
            declared.add(file.package(), &file.message_type, &file.enum_type, file.syntax() == "proto3");
        }
        let messages = declared.messages.iter().map(|(name, m, proto3)| declared.message(name, m, *proto3));
        let enums = declared.enums.iter().map(|(name, declaration)| EnumType {
            name: name.clone(),
            numbers: declaration.value.iter().map(|v| (v.name().as_bytes().into(), v.number())).collect(),
            // Reversed, so that the first of several aliases is the one printed.
            names: declaration.value.iter().rev().map(|v| (v.number(), v.name().to_owned())).collect(),
        });
        Self { messages: messages.collect(), enums: enums.collect() }
    }
}

impl<'a> Declarations<'a> {
    fn add(
        &mut self,
        scope: &str,
        messages: &'a [DescriptorProto],
        enums: &'a [EnumDescriptorProto],
        proto3: bool,
    ) {
        for declaration in enums {
            let name = format!("{scope}.{}", declaration.name());
            self.index_by_name.insert(name.clone(), self.enums.len() as u16);
            self.enums.push((name, declaration));
        }
        for declaration in messages {
            let name = format!("{scope}.{}", declaration.name());
            self.add(&name, &declaration.nested_type, &declaration.enum_type, proto3);
            self.index_by_name.insert(name.clone(), self.messages.len() as u16);
            self.messages.push((name, declaration, proto3));
        }
    }

    fn message(&self, name: &str, declaration: &DescriptorProto, proto3: bool) -> MessageType {
        let mut fields: Vec<_> = declaration.field.iter().map(|field| self.field(field, proto3)).collect();
        fields.sort_by_key(|field| field.number);
        let mut slot_by_number = vec![None; fields.last().map_or(0, |field| field.number as usize + 1)];
        for (slot, field) in (0..).zip(&mut fields) {
            field.slot = slot;
            slot_by_number[field.number as usize] = Some(slot);
        }
        MessageType {
            name: name.to_owned(),
            fields,
            slot_by_number,
            is_map_entry: is_map_entry(declaration),
            is_any: name == "google.protobuf.Any",
            requires_utf8: proto3,
        }
    }

    fn field(&self, declaration: &FieldDescriptorProto, proto3: bool) -> FieldType {
        let kind = self.kind(declaration);
        let repeated = declaration.label() == Label::Repeated;
        let oneof = declaration.oneof_index.map_or(0, |index| 1 << index);
        FieldType {
            name: declaration.name().to_owned(),
            number: declaration.number() as u32,
            slot: 0,
            kind,
            repeated,
            is_map: matches!(kind, Kind::Message(index) if is_map_entry(self.messages[usize::from(index)].1)),
            omits_default: proto3 && !repeated && oneof == 0 && !matches!(kind, Kind::Message(_)),
            oneof,
        }
    }

    fn kind(&self, declaration: &FieldDescriptorProto) -> Kind {
        let index = || self.index_by_name[declaration.type_name().trim_start_matches('.')];
        let integer = |signed, wide, encoding| Number::Integer { signed, wide, encoding };
        Kind::Number(match declaration.r#type() {
            Type::Message | Type::Group => return Kind::Message(index()),
            Type::String => return Kind::String,
            Type::Bytes => return Kind::Bytes,
            Type::Enum => Number::Enum(index()),
            Type::Float => Number::Float,
            Type::Double => Number::Double,
            Type::Bool => Number::Bool,
            Type::Int32 => integer(true, false, Encoding::Varint),
            Type::Int64 => integer(true, true, Encoding::Varint),
            Type::Uint32 => integer(false, false, Encoding::Varint),
            Type::Uint64 => integer(false, true, Encoding::Varint),
            Type::Sint32 => integer(true, false, Encoding::ZigZag),
            Type::Sint64 => integer(true, true, Encoding::ZigZag),
            Type::Sfixed32 => integer(true, false, Encoding::Fixed),
            Type::Sfixed64 => integer(true, true, Encoding::Fixed),
            Type::Fixed32 => integer(false, false, Encoding::Fixed),
            Type::Fixed64 => integer(false, true, Encoding::Fixed),
        })
    }
}

fn is_map_entry(declaration: &DescriptorProto) -> bool {
    declaration.options.as_ref().is_some_and(|options| options.map_entry())
}

impl MessageType {
    #[inline]
    pub fn field_named(&self, name: &[u8]) -> Option<&FieldType> {
        self.fields.iter().find(|field| field.name.as_bytes() == name)
    }

    #[inline]
    pub fn field_numbered(&self, number: u32) -> Option<&FieldType> {
        self.slot_by_number.get(number as usize)?.map(|slot| &self.fields[usize::from(slot)])
    }
}

impl FieldType {
    /// Whether a value can arrive with this wire type. With any other it is an unknown field.
    #[inline]
    pub fn accepts(&self, wire_type: u8) -> bool {
        wire_type == self.wire_type() || self.repeated && wire_type == wire::DELIMITED
    }

    /// The wire type of one unpacked value.
    #[inline]
    pub fn wire_type(&self) -> u8 {
        match self.kind {
            Kind::Number(number) => number.wire_type(),
            _ => wire::DELIMITED,
        }
    }
}

/// Watches the fields of one message go by, to tell whether any needs moving, merging or dropping.
#[derive(Default)]
pub struct FieldOrder {
    last_number: u32,
    oneofs_set: u64,
    pub broken: bool,
}

impl FieldOrder {
    #[inline]
    pub fn see(&mut self, field: &FieldType) {
        self.broken |= field.number + u32::from(field.repeated) <= self.last_number;
        self.broken |= self.oneofs_set & field.oneof != 0;
        self.oneofs_set |= field.oneof;
        self.last_number = field.number;
    }
}
