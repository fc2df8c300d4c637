use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::server::{CRC, Phase};
use super::*;

const CAPACITY: usize = 1001;

/// A domain at every index.
struct Domain(Vec<u8>);

impl Objects for Domain {
    fn read(&self, _: u16, _: u8, into: &mut [u8]) -> Result<usize, Abort> {
        into[..self.0.len()].copy_from_slice(&self.0);
        Ok(self.0.len())
    }

    fn writable_lengths(&self, _: u16, _: u8) -> Result<RangeInclusive<usize>, Abort> {
        Ok(0..=CAPACITY)
    }

    fn write(&mut self, _: u16, _: u8, bytes: &[u8]) -> Result<(), Abort> {
        self.0 = bytes.into();
        Ok(())
    }
}

struct Client(Server<Vec<u8>>, Domain);

impl Client {
    fn new(value: &[u8]) -> Self {
        Self(Server::new(CAPACITY), Domain(value.into()))
    }

    fn ask(&mut self, command: u8, body: &[u8]) -> Vec<[u8; 8]> {
        let mut replies = Vec::new();
        self.0.serve(message(command, body.iter().copied()), &mut self.1, &mut |reply| replies.push(reply));
        replies
    }
}

/// An empty value is one empty segment.
fn segments(value: &[u8]) -> Vec<&[u8]> {
    if value.is_empty() { vec![value] } else { value.chunks(7).collect() }
}

fn value() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![0..16usize, 880..=CAPACITY].prop_flat_map(|length| prop::collection::vec(any::<u8>(), length))
}

#[test]
fn a_broken_transfer_gets_its_abort_code_and_writes_nothing() {
    type Request = (u8, &'static [u8]);
    let cases: [(&[Request], u32); 9] = [
        (&[(0xE0, &[])], 0x0504_0001),
        (&[(0x60, &[])], 0x0504_0001),
        (&[(0x20, &[]), (0x10, &[])], 0x0503_0000),
        (&[(0x21, &[0, 0, 0, 9]), (0x01, &[])], 0x0607_0010),
        (&[(0x21, &[0, 0, 0, 0xEA, 3])], 0x0607_0012),
        (&[(0xA0, &[0, 0, 0, 128])], 0x0504_0002),
        (&[(0xA0, &[0, 0, 0, 5]), (0xA3, &[]), (0xA2, &[2, 5])], 0x0504_0003),
        (&[(0xC4, &[]), (0x00, &[])], 0x0504_0003),
        (&[(0xC4, &[]), (0x81, &[1]), (0xC1, &[])], 0x0504_0004),
    ];
    for (requests, code) in cases {
        let mut client = Client::new(b"kept");
        let replies: Vec<_> =
            requests.iter().flat_map(|(command, body)| client.ask(*command, body)).collect();
        assert_eq!(replies.last(), Some(&message(0x80, [0; 3].into_iter().chain(code.to_le_bytes()))));
        assert!(client.1.0 == b"kept" && !client.0.is_busy());
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_segmented_download_is_uploaded_again(value in value()) {
        let (mut client, parts) = (Client::new(b"old"), segments(&value));
        client.ask(0x20, &[]);
        for (number, part) in parts.iter().enumerate() {
            let toggle = (number as u8 & 1) << 4;
            let command = toggle | (7 - part.len() as u8) << 1 | u8::from(number + 1 == parts.len());
            prop_assert_eq!(client.ask(command, part)[0][0], 0x20 | toggle);
        }
        let (first, mut read, mut toggle) = (client.ask(0x40, &[])[0], Vec::new(), 0);
        if first[0] & 2 != 0 {
            read.extend(&first[4..8 - usize::from(first[0] >> 2 & 3)]);
        }
        while client.0.is_busy() {
            let segment = client.ask(0x60 | toggle, &[])[0];
            read.extend(&segment[1..8 - usize::from(segment[0] >> 1 & 7)]);
            toggle ^= 0x10;
        }
        prop_assert_eq!(value, read);
    }

    #[test]
    fn a_block_download_survives_a_lost_segment(value in value(), lost in 1..127u8) {
        let (mut client, parts, mut done, mut lost) = (Client::new(b"old"), segments(&value), 0, Some(lost));
        client.ask(0xC4, &[]);
        while done < parts.len() {
            let mut replies = Vec::new();
            for (number, part) in (1..=127).zip(&parts[done..]) {
                let is_last = done + usize::from(number) == parts.len();
                if is_last || lost.take_if(|lost| *lost == number).is_none() {
                    replies.extend(client.ask(number | u8::from(is_last) << 7, part));
                }
            }
            prop_assert!(replies.len() == 1 && replies[0][0] == 0xA2);
            done += usize::from(replies[0][1]);
        }
        let unused = (7 * parts.len() - value.len()) as u8;
        prop_assert_eq!(client.ask(0xC1 | unused << 2, &CRC.checksum(&value).to_le_bytes())[0][0], 0xA1);
        prop_assert_eq!(client.1.0, value);
    }

    #[test]
    fn a_block_upload_sends_again_what_is_not_acknowledged(value in value(), size in 1..=127u8, first in 0..127usize) {
        let (mut client, mut read, mut taken) = (Client::new(&value), Vec::<u8>::new(), first);
        client.ask(0xA4, &[0, 0, 0, size]);
        let mut block = client.ask(0xA3, &[]);
        while client.0.phase != Phase::BlockUploadEnd {
            block.truncate(core::mem::replace(&mut taken, 127));
            read.extend(block.iter().flat_map(|segment| &segment[1..]));
            block = client.ask(0xA2, &[block.len() as u8, size]);
        }
        read.truncate(read.len() - usize::from(block[0][0] >> 2 & 7));
        prop_assert_eq!(&block[0][1..3], CRC.checksum(&value).to_le_bytes());
        prop_assert_eq!(read, value);
        prop_assert!(client.ask(0xA1, &[]).is_empty() && !client.0.is_busy());
    }

    #[test]
    fn after_any_requests_an_abort_brings_it_back(
        value in value(),
        requests in prop::collection::vec(
            (prop_oneof![any::<u8>(), 0..4u8, 0xA0..0xA4u8, Just(0xC0), Just(0x81)], [0..4u8, 0..4, 0..4, 0..4]),
            0..300,
        ),
    ) {
        let mut client = Client::new(&value);
        for (command, body) in requests {
            prop_assert!(client.ask(command, &body).len() <= 127 && client.1.0.len() <= CAPACITY);
        }
        prop_assert!(client.ask(0x80, &[]).is_empty());
        prop_assert_eq!(client.ask(0x2F, &[1, 2, 3, 4]), [[0x60, 1, 2, 3, 0, 0, 0, 0]]);
    }
}
