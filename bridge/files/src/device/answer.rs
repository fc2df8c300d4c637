//! The actions in a program's answer. Each is a code, an index, a length and its data.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action<'a> {
    Reply(&'a [u8]),
    Set {
        signal: usize,
        value: f64,
    },
    /// A negative time stops the timer.
    Timer {
        handler: usize,
        seconds: f64,
    },
    Keep(&'a [u8]),
    Unmodelled(&'a str),
    Reboot,
    Fail(&'a str),
}

/// Ends after the first error.
pub fn actions(mut packet: &[u8]) -> impl Iterator<Item = Result<Action<'_>, &'static str>> {
    std::iter::from_fn(move || {
        let action = (!packet.is_empty()).then(|| take(&mut packet))?;
        if action.is_err() {
            packet = &[];
        }
        Some(action)
    })
}

fn take<'a>(packet: &mut &'a [u8]) -> Result<Action<'a>, &'static str> {
    const CUT: &str = "its answer ends within an action";
    let (&[code, a, b, c, d], rest) = packet.split_first_chunk().ok_or(CUT)?;
    let (index, length) = (u16::from_le_bytes([a, b]).into(), u16::from_le_bytes([c, d]).into());
    let data;
    (data, *packet) = rest.split_at_checked(length).ok_or(CUT)?;
    let number = || {
        let number = data.try_into().map(f64::from_le_bytes).ok();
        number.filter(|it| it.is_finite()).ok_or("its answer has a number that is not a finite double")
    };
    let text = || str::from_utf8(data).map_err(|_| "its answer has text that is not UTF-8");
    Ok(match code {
        1 => Action::Reply(data),
        2 => Action::Set { signal: index, value: number()? },
        3 => Action::Timer { handler: index, seconds: number()? },
        4 => Action::Keep(data),
        5 => Action::Unmodelled(text()?),
        6 => Action::Reboot,
        7 => Action::Fail(text()?),
        _ => return Err("its answer has an unknown action"),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_each_action_as_the_protocol_gives_it() {
        let packet =
            b"\x01\0\0\x02\0hi\x02\x03\x01\x08\0\0\0\0\0\0\0\xF8\x3F\x06\0\0\0\0\x09\0\0\0\0\x06\0\0\0\0";
        let expected = [
            Ok(Action::Reply(b"hi")),
            Ok(Action::Set { signal: 259, value: 1.5 }),
            Ok(Action::Reboot),
            Err("its answer has an unknown action"),
        ];
        assert_eq!(actions(packet).collect::<Vec<_>>(), expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_end_at_their_first_error(packet in prop::collection::vec(0..9u8, 0..60)) {
            let all: Vec<_> = actions(&packet).collect();
            prop_assert!(all.len() <= packet.len().div_ceil(5));
            prop_assert!(all.iter().rev().skip(1).all(Result::is_ok));
        }
    }
}
