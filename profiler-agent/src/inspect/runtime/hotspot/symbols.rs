//! The names of classes and methods, and the numbers in which the JVM packs its metadata.

use profiler_model::names::java;

use super::tables::Tables;
use crate::inspect::memory::ProcessMemory;
use crate::inspect::runtime::Refusal;

const MAX_SYMBOL_BYTES: usize = 1024;

/// Where the slot of the name of a class's source file is.
#[derive(Clone, Copy)]
enum SourceFile {
    /// Up to JDK 14.
    InClass(u64),
    InPool(u64),
}

/// The addresses of a method's `ConstMethod` and of its class's `ConstantPool`.
#[derive(Clone, Copy, Eq, PartialEq)]
pub struct Parts {
    pub constant: u64,
    pub pool: u64,
}

#[derive(Clone, Copy)]
pub struct Symbols {
    pub memory: ProcessMemory,
    length: u64,
    body: u64,
    class_name: u64,
    pub const_method: u64,
    pool: u64,
    name_index: u64,
    pool_holder: u64,
    pool_header: u64,
    source_file: SourceFile,
    /// What is added to every byte of a packed number, so that none is zero.
    bias: u8,
}

impl Symbols {
    pub(super) fn new(tables: &Tables) -> Result<Self, Refusal> {
        Ok(Self {
            memory: tables.memory,
            length: tables.place(&["Symbol::_length"])?,
            body: tables.place(&["Symbol::_body", "Symbol::_body[0]"])?,
            class_name: tables.place(&["Klass::_name"])?,
            const_method: tables.place(&["Method::_constMethod"])?,
            pool: tables.place(&["ConstMethod::_constants"])?,
            name_index: tables.place(&["ConstMethod::_name_index"])?,
            pool_holder: tables.place(&["ConstantPool::_pool_holder"])?,
            pool_header: tables.size("ConstantPool")?,
            source_file: match tables.place(&["ConstantPool::_source_file_name_index"]) {
                Ok(offset) => SourceFile::InPool(offset),
                Err(_) => {
                    SourceFile::InClass(tables.place(&["InstanceKlass::_source_file_name_index"])?)
                }
            },
            // The bias came in JDK 20, and this stream in 21.
            bias: tables.place(&["InstanceKlass::_fieldinfo_stream"]).is_ok().into(),
        })
    }

    fn symbol(&self, address: u64) -> Option<String> {
        // One read is enough for most.
        let head = self.memory.prefix(address, 160);
        let (length, body) = (usize::try_from(self.length).ok()?, usize::try_from(self.body).ok()?);
        let length = usize::from(u16::from_le_bytes(*head.get(length..)?.first_chunk()?));
        let bytes = match head.get(body..).and_then(|rest| rest.get(..length)) {
            Some(bytes) => bytes.to_vec(),
            None => {
                self.memory.bytes(address.checked_add(self.body)?, length.min(MAX_SYMBOL_BYTES))?
            }
        };
        let is_text = !bytes.is_empty() && bytes.iter().all(|&byte| byte >= b' ');
        is_text.then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The name in a slot of a constant pool.
    pub fn in_pool(&self, pool: u64, index: u64) -> Option<String> {
        self.symbol(
            self.memory.pointer(pool, self.pool_header.checked_add(index.checked_mul(8)?)?)?,
        )
    }

    /// What tells a class from one that later takes its place in memory.
    pub fn class_mark(&self, class: u64) -> Option<u64> {
        self.memory.pointer(class, self.class_name)
    }

    pub fn class(&self, class: u64) -> Option<String> {
        Some(java::class(&self.symbol(self.class_mark(class)?)?))
    }

    pub fn parts(&self, method: u64) -> Option<Parts> {
        let constant = self.memory.pointer(method, self.const_method)?;
        Some(Parts { constant, pool: self.memory.pointer(constant, self.pool)? })
    }

    pub fn holder(&self, pool: u64) -> Option<u64> {
        self.memory.pointer(pool, self.pool_holder)
    }

    /// `package.Class.method`
    pub fn method(&self, Parts { constant, pool }: Parts) -> Option<String> {
        let name = self.in_pool(pool, self.memory.integer(constant, self.name_index, 2)?)?;
        Some(format!("{}.{name}", self.class(self.holder(pool)?)?))
    }

    /// The name of a method of a class that was generated and numbered, as Flink's SQL does, without the numbers. Such
    /// a class has no package, and unlike an anonymous one it has no source file.
    pub fn without_serials(&self, pool: u64, name: &str) -> Option<String> {
        let plain = java::without_serials(name)?;
        (self.source_slot(pool)? == 0).then_some(plain)
    }

    /// The name of the source file of a pool's class, without its folder.
    pub fn source_file(&self, pool: u64) -> Option<String> {
        self.in_pool(pool, self.source_slot(pool).filter(|&slot| slot != 0)?)
    }

    fn source_slot(&self, pool: u64) -> Option<u64> {
        match self.source_file {
            SourceFile::InPool(offset) => self.memory.integer(pool, offset, 2),
            SourceFile::InClass(offset) => self.memory.integer(self.holder(pool)?, offset, 2),
        }
    }

    /// Takes one packed number off the front of `bytes`.
    pub fn number(&self, bytes: &mut &[u8]) -> Option<u64> {
        unpack(bytes, self.bias)
    }
}

fn unpack(bytes: &mut &[u8], bias: u8) -> Option<u64> {
    let mut sum = 0;
    for index in 0..5 {
        let byte = *bytes.split_off_first()?;
        sum += u64::from(byte.checked_sub(bias)?) << (6 * index);
        if byte < 192 {
            break;
        }
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_number_has_six_more_bits_in_each_byte() {
        assert_eq!(unpack(&mut &[191][..], 0), Some(191));
        assert_eq!(unpack(&mut &[200, 3, 9][..], 0), Some(200 + 3 * 64));
        assert_eq!(unpack(&mut &[200, 3][..], 1), Some(199 + 2 * 64));
        assert_eq!(unpack(&mut &[0][..], 1), None);
        assert_eq!(unpack(&mut &[200][..], 0), None);
    }
}
