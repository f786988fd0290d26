//! Takes pieces off the front of a slice. `None` means that the bytes ran out or do not make the piece.

pub(super) fn bytes<'a>(rest: &mut &'a [u8], count: usize) -> Option<&'a [u8]> {
    let (taken, after) = rest.split_at_checked(count)?;
    *rest = after;
    Some(taken)
}

pub(super) fn array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    bytes(rest, N)?.try_into().ok()
}

pub(super) fn byte(rest: &mut &[u8]) -> Option<u8> {
    array::<1>(rest).map(|[byte]| byte)
}

/// Takes the first byte only if it is `flag`.
pub(super) fn flag(rest: &mut &[u8], flag: u8) -> bool {
    rest.first() == Some(&flag) && byte(rest).is_some()
}

pub(super) fn u16_le(rest: &mut &[u8]) -> Option<usize> {
    Some(u16::from_le_bytes(array(rest)?).into())
}

pub(super) fn u32_le(rest: &mut &[u8]) -> Option<usize> {
    u32::from_le_bytes(array(rest)?).try_into().ok()
}

pub(super) fn u64_be(rest: &mut &[u8]) -> Option<u64> {
    array(rest).map(u64::from_be_bytes)
}

/// An integer that is big-endian with its top bit flipped, so that it sorts as bytes.
pub(super) fn sortable_int(rest: &mut &[u8]) -> Option<i64> {
    u64_be(rest).map(|bits| bits as i64 ^ i64::MIN)
}

pub(super) fn uvarint(rest: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let next = byte(rest)?;
        if shift == 63 && next > 1 {
            return None;
        }
        number |= u64::from(next & 0x7f) << shift;
        if next < 0x80 {
            return Some(number);
        }
    }
    None
}

pub(super) fn varint(rest: &mut &[u8]) -> Option<i64> {
    uvarint(rest).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// The part of `before` that was taken to leave `after`.
pub(super) fn taken<'a>(before: &'a [u8], after: &[u8]) -> &'a [u8] {
    &before[..before.len() - after.len()]
}
