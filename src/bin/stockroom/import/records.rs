//! Reads CSV records with their line numbers, and refuses what the parser would guess at.

use std::io::{self, Chain, Read};

use anyhow::{Context, Result, bail, ensure};
use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};

use crate::exit::Usage;

pub const MAX_BYTES: u64 = 512 << 20;

pub fn too_large() -> Usage {
    Usage::new(format!("the file is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

pub fn unreadable() -> Usage {
    Usage::new("cannot read the file")
}

pub fn wrong(line: usize, problem: impl std::fmt::Display) -> Usage {
    Usage::new(format!("line {line}: {problem}. Nothing was written"))
}

pub struct Records<R> {
    reader: Reader<Tee<Chain<R, &'static [u8]>>>,
    record: StringRecord,
    /// The parser's own line numbers leave out empty lines and lone carriage returns.
    lines: Lines,
}

/// Keeps what the parser has read, from the start of the record that it is at.
struct Tee<R> {
    input: R,
    bytes: Vec<u8>,
    start: usize,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.bytes.drain(..std::mem::take(&mut self.start));
        self.bytes.extend(&buffer[..count]);
        Ok(count)
    }
}

#[derive(Default)]
struct Lines {
    breaks: usize,
    previous: u8,
}

impl Lines {
    /// The number of the line that follows `bytes`.
    fn pass(&mut self, bytes: &[u8]) -> usize {
        for &byte in bytes {
            self.breaks += usize::from(byte == b'\r' || byte == b'\n' && self.previous != b'\r');
            self.previous = byte;
        }
        self.breaks + 1
    }
}

impl<R: Read> Records<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        // With a last line break, every quote that is left open has one in its cell.
        let input = Tee { input: input.chain(&b"\n"[..]), bytes: Vec::new(), start: 0 };
        let reader = ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .from_reader(input);
        Self { reader, record: StringRecord::new(), lines: Lines::default() }
    }

    /// The next record, and the line on which it starts.
    pub fn next(&mut self) -> Result<Option<(usize, &StringRecord)>> {
        let (mut record, from) =
            (ByteRecord::from(std::mem::take(&mut self.record)), self.reader.position().byte());
        let is_found = self.reader.read_byte_record(&mut record).context(unreadable())?;
        let to = self.reader.position().byte();
        ensure!(to <= MAX_BYTES + 1, too_large());
        let tee = self.reader.get_mut();
        let raw = &tee.bytes[tee.start..][..(to - from) as usize];
        tee.start += raw.len();

        let (blank, raw) = raw.split_at(raw.iter().take_while(|it| b"\r\n".contains(it)).count());
        let line = self.lines.pass(blank);
        let text = raw.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let last_line = self.lines.pass(text.as_bytes());
        match StringRecord::from_byte_record(record) {
            Ok(record) if text.len() == raw.len() => self.record = record,
            _ => bail!(wrong(last_line, "the text is not UTF-8: save the file as \"CSV UTF-8\"")),
        }
        // An open quote takes in the rows below it, up to the next quote of any kind.
        let mut rest = text;
        for cell in self.record.iter().filter(|cell| cell.contains(['\r', '\n'])) {
            let quoted = format!("\"{}\"", cell.replace('"', "\"\""));
            rest =
                rest.split_once(&quoted).with_context(|| wrong(line, "a quote is never closed"))?.1;
        }
        Ok(is_found.then_some((line, &self.record)))
    }
}
