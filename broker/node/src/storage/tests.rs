use ottla_log::{Disk, MemoryDisk};
use ottla_settings::NodeSettings;

use super::*;

const DIRECTORY: &str = "b3R0bGEtZGlyLTAwMDAwMQ";

fn settings(overrides: &[&str]) -> NodeSettings {
    let file = "node.id=1\nprocess.roles=controller\nlisteners=CONTROLLER://a:9093\nlog.dirs=/var/data\n\
                controller.listener.names=CONTROLLER\ncontroller.quorum.bootstrap.servers=a:9093";
    NodeSettings::parse(file.as_bytes(), &overrides.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap().0
}

fn options(initial_voters: InitialVoters) -> FormatOptions {
    FormatOptions { cluster_id: "ours".into(), initial_voters, ..FormatOptions::default() }
}

fn run(disk: &MemoryDisk, settings: &NodeSettings, options: FormatOptions) -> Result<Formatted, StorageError> {
    let mut random = 0;
    format(disk, settings, options, &mut || {
        random += 2;
        random
    })
}

#[test]
fn a_listed_voter_takes_its_directory_id_from_the_list_and_survives_a_power_cut() {
    let (disk, settings) = (MemoryDisk::default(), settings(&["metadata.log.dir=/var/metadata"]));
    run(&disk, &settings, options(InitialVoters::Listed(format!("1@[::1]:9093:{DIRECTORY}")))).unwrap();
    let disk = disk.after_power_cut(|_| 0);
    let identity = Identity::load(&disk, &settings).unwrap();
    assert_eq!((&*identity.cluster_id, &*identity.metadata_directory.id.to_string()), ("ours", DIRECTORY));
    assert_ne!(identity.log_directories[0].id, identity.metadata_directory.id);
    let zero = disk.read(&metadata_partition(&settings).join(snapshot_name(SnapshotId::default()))).unwrap().unwrap();
    let voters = ottla_raft::snapshot::read(&zero).unwrap().membership.voters.unwrap();
    assert_eq!(voters.get(NodeId(1)).unwrap().endpoints["CONTROLLER"].to_string(), "[::1]:9093");
}

#[test]
fn a_formatted_directory_is_never_formatted_again() {
    let (disk, settings, standalone) = (MemoryDisk::default(), settings(&[]), options(InitialVoters::Standalone));
    run(&disk, &settings, standalone.clone()).unwrap();
    assert!(matches!(run(&disk, &settings, standalone.clone()), Err(StorageError::AlreadyFormatted(_))));
    let again = FormatOptions { ignore_formatted: true, ..standalone };
    assert!(run(&disk, &settings, again.clone()).unwrap().directories.is_empty());
    let foreign = FormatOptions { cluster_id: "theirs".into(), ..again };
    assert!(matches!(run(&disk, &settings, foreign), Err(StorageError::OtherCluster { .. })));
}

#[test]
fn a_directory_that_is_not_ours_is_refused() {
    let disk = MemoryDisk::default();
    assert!(matches!(Identity::load(&disk, &settings(&[])), Err(StorageError::Unformatted(_))));
    run(&disk, &settings(&[]), options(InitialVoters::Elsewhere)).unwrap();
    let error = Identity::load(&disk, &settings(&["node.id=2"])).unwrap_err();
    assert_eq!(error.to_string(), "/var/data belongs to node 1, but node.id is 2");
    disk.remove(Path::new("/var/data/ottla.meta.properties.backup")).unwrap();
    disk.replace(Path::new("/var/data/meta.properties"), b"version=1\nnode.id=1").unwrap();
    let error = Identity::load(&disk, &settings(&[])).unwrap_err();
    assert_eq!(error.to_string(), "/var/data/meta.properties is damaged: it has no cluster.id");
}

#[test]
fn bad_options_write_nothing() {
    let listed = |list: &str| options(InitialVoters::Listed(list.replace('D', DIRECTORY)));
    let cases = [
        (&[][..], options(InitialVoters::Unspecified), "needs one of --standalone"),
        (&["controller.quorum.voters=1@a:9093"], options(InitialVoters::Standalone), "make a dynamic quorum"),
        (&[], FormatOptions { features: vec!["kraft.version=0".into()], ..listed("1@a:1:D") }, "kraft.version is 0"),
        (&[], FormatOptions { cluster_id: "two\nlines".into(), ..listed("1@a:1:D") }, "cluster id"),
        (&[], listed("1@a:9093"), "is not ID@HOST:PORT:DIRECTORY_ID"),
        (&[], listed("1@a:1:D,2@b:1:D"), "repeats"),
    ];
    for (overrides, options, expected) in cases {
        let disk = MemoryDisk::default();
        let error = run(&disk, &settings(overrides), options).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert!(disk.list(Path::new("/var/data")).is_err());
    }
}

const META_PROPERTIES: &str = "/var/data/meta.properties";

fn create_formatted_disk() -> (MemoryDisk, Vec<u8>) {
    let disk = MemoryDisk::default();
    run(&disk, &settings(&[]), options(InitialVoters::Standalone)).unwrap();
    let content = disk.read(Path::new(META_PROPERTIES)).unwrap().unwrap();
    (disk, content)
}

#[test]
fn a_damaged_meta_properties_is_restored_and_the_operators_format_leaves_it_alone() {
    let ((disk, original), path) = (create_formatted_disk(), Path::new(META_PROPERTIES));
    let flip_bit = |bit: usize| {
        let mut flipped = original.clone();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    };
    let truncated = (0..original.len()).map(|len| original[..len].to_vec());
    let contents = (0..original.len() * 8).map(flip_bit).chain(truncated).chain([vec![0; original.len()]]);
    for content in contents.map(Some).chain([None]) {
        content.map_or_else(|| disk.remove(path), |content| disk.replace(path, &content)).unwrap();
        assert_eq!(verify_metadata(&disk, Path::new("/var/data")).unwrap().len(), 1);
        let again = FormatOptions { ignore_formatted: true, ..options(InitialVoters::Elsewhere) };
        let foreign = FormatOptions { cluster_id: "theirs".into(), ..again.clone() };
        assert!(matches!(run(&disk, &settings(&[]), foreign), Err(StorageError::OtherCluster { .. })));
        assert!(matches!(Identity::load(&disk, &settings(&["node.id=12"])), Err(StorageError::OtherNode { .. })));
        assert!(run(&disk, &settings(&[]), again).unwrap().directories.is_empty());
        Identity::load(&disk, &settings(&[])).unwrap();
        assert_eq!(disk.read(path).unwrap().as_ref(), Some(&original));
    }
}

#[test]
fn the_backup_does_not_undo_a_deliberate_change() {
    let ((disk, original), path) = (create_formatted_disk(), Path::new(META_PROPERTIES));
    let renumbered = String::from_utf8(original).unwrap().replace("node.id=1", "node.id=3");
    disk.replace(path, renumbered.as_bytes()).unwrap();
    Identity::load(&disk, &settings(&["node.id=3"])).unwrap();

    // Kafka's tool leaves the backup as it is.
    disk.replace(path, format!("cluster.id=ourz\ndirectory.id={DIRECTORY}\nnode.id=1\nversion=1\n").as_bytes())
        .unwrap();
    for _ in 0..2 {
        assert_eq!(Identity::load(&disk, &settings(&[])).unwrap().cluster_id, "ourz");
        disk.remove(path).unwrap();
    }

    let reformat = FormatOptions { cluster_id: "new".into(), ..options(InitialVoters::Standalone) };
    assert_eq!(run(&disk, &settings(&[]), reformat).unwrap().directories.len(), 1);
    assert_eq!(Identity::load(&disk, &settings(&[])).unwrap().cluster_id, "new");
}

#[test]
fn a_damaged_bootstrap_checkpoint_is_restored() {
    let ((disk, _), path) = (create_formatted_disk(), Path::new("/var/data/bootstrap.checkpoint"));
    let (original, expected) = (disk.read(path).unwrap(), load_bootstrap_records(&disk, &settings(&[]), true).unwrap());
    disk.replace(path, &[0; 100]).unwrap();
    assert_eq!(load_bootstrap_records(&disk, &settings(&[]), true).unwrap(), expected);
    assert_eq!(disk.read(path).unwrap(), original);

    disk.replace(path, &[0; 100]).unwrap();
    disk.remove(Path::new("/var/data/ottla.bootstrap.checkpoint.backup")).unwrap();
    assert!(load_bootstrap_records(&disk, &settings(&[]), true).is_err());
    assert_eq!(load_bootstrap_records(&disk, &settings(&[]), false).unwrap(), []);
}
