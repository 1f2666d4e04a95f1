//! The NoCloud seed: an ISO 9660 image with the label `cidata`, from which a new VM reads its user data.
//!
//! It has one directory and no extensions. Linux shows `USER-DATA.;1` as `user-data`.

const SECTOR: usize = 2048;
const DESCRIPTOR: usize = 16;
const PATH_TABLES: usize = 18;
const ROOT: usize = 20;

pub(super) fn image(name: &str, user_data: &[u8]) -> Vec<u8> {
    let meta_data = format!("instance-id: {name}\nlocal-hostname: {name}\n");
    let mut image = vec![0; (ROOT + 1) * SECTOR];
    let root = |name: &[u8]| entry(name, ROOT, SECTOR, true);
    let mut directory = [root(&[0]), root(&[1])].concat();
    for (name, content) in [("META-DATA.;1", meta_data.as_bytes()), ("USER-DATA.;1", user_data)] {
        directory.extend(entry(name.as_bytes(), image.len() / SECTOR, content.len(), false));
        image.extend(content);
        image.resize(image.len().next_multiple_of(SECTOR), 0);
    }
    // Linux reads ahead, and takes an image that ends too soon for a damaged one.
    image.resize(image.len() + 32 * SECTOR, 0);

    let sectors = image.len() / SECTOR;
    let mut put = |sector: usize, offset: usize, bytes: &[u8]| {
        image[sector * SECTOR + offset..][..bytes.len()].copy_from_slice(bytes);
    };
    put(DESCRIPTOR, 0, b"\x01CD001\x01");
    put(DESCRIPTOR, 8, format!("{:32}{:32}", "", "cidata").as_bytes());
    put(DESCRIPTOR, 80, &both_orders(sectors));
    // One volume, which is the first, with sectors of 2048 bytes.
    put(DESCRIPTOR, 120, &[1, 0, 0, 1, 1, 0, 0, 1, 0, 8, 8, 0]);
    put(DESCRIPTOR, 132, &both_orders(10));
    put(DESCRIPTOR, 140, &both_orders(PATH_TABLES)[..4]);
    put(DESCRIPTOR, 148, &both_orders(PATH_TABLES + 1)[4..]);
    put(DESCRIPTOR, 156, &root(&[0]));
    put(DESCRIPTOR, 190, &[b' '; 623]);
    put(DESCRIPTOR, 813, &b"0000000000000000\0".repeat(4));
    put(DESCRIPTOR, 881, &[1]);
    put(DESCRIPTOR + 1, 0, b"\xffCD001\x01");
    put(PATH_TABLES, 0, &[1, 0, ROOT as u8, 0, 0, 0, 1, 0]);
    put(PATH_TABLES + 1, 0, &[1, 0, 0, 0, 0, ROOT as u8, 0, 1]);
    put(ROOT, 0, &directory);
    image
}

fn both_orders(number: usize) -> Vec<u8> {
    let number = u32::try_from(number).unwrap_or(u32::MAX);
    [number.to_le_bytes(), number.to_be_bytes()].concat()
}

fn entry(name: &[u8], sector: usize, bytes: usize, is_directory: bool) -> Vec<u8> {
    let length = (33 + name.len()).next_multiple_of(2);
    let (date, flags) = ([70, 1, 1, 0, 0, 0, 0], [if is_directory { 2 } else { 0 }, 0, 0, 1, 0, 0, 1]);
    let mut entry = [
        &[length as u8, 0],
        &*both_orders(sector),
        &both_orders(bytes),
        &date,
        &flags,
        &[name.len() as u8],
        name,
    ]
    .concat();
    entry.resize(length, 0);
    entry
}
