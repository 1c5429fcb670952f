//! Grants, hidden paths and private folders.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::world::World;
use crate::{Case, cases};

pub const CASES: &[Case] = cases![
    grants_bound_reading_and_writing,
    attributes_change_only_where_files_are_writable,
    files_move_between_writable_folders,
    git_works_in_a_write_grant,
    the_system_is_readable_without_its_secrets,
    a_wide_grant_works_around_what_is_hidden,
    hidden_files_stay_hidden_when_replaced,
    a_grant_of_the_root_is_of_files_only,
    code_runs_and_cannot_be_changed,
    symlinks_are_followed_and_stay_put,
    a_granted_file_can_be_replaced_by_the_user,
    home_is_kept_and_temporary_files_are_not,
    mistakes_are_named,
];

fn grants_bound_reading_and_writing(mut world: World) {
    (world.sandbox.read, world.sandbox.write) = (world.paths(&["notes"]), world.paths(&["work"]));
    world.python(
        "
        assert read('notes/a') == read(os.getcwd() + '/work/a') == 'old' and os.listdir('notes') == ['a']
        write('work/a'); os.mkdir('work/b'); write('work/b/c'); os.remove('work/b/c'); os.rmdir('work/b')
        os.symlink('../private/a', 'work/link')
        for path in 'private/a', 'work/link', 'work/../private/a', 'state/key': refused(read, path)
        for path in 'notes/a', 'notes/b', 'private/a', 'work/link', 'b': refused(write, path)
        for path in '.', 'private', '/tmp': refused(os.listdir, path)
        refused(os.remove, 'notes/a'); refused(os.mkdir, 'notes/b')
        ",
    );
    assert_eq!([world.read("work/a"), world.read("notes/a")], ["new", "old"]);
}

fn attributes_change_only_where_files_are_writable(mut world: World) {
    (world.sandbox.read, world.sandbox.write) = (world.paths(&["notes"]), world.paths(&["work"]));
    world.python(
        "
        os.symlink('../private/a', 'work/link')
        changes = (os.chmod, 0o600), (os.chown, os.getuid(), -1), (os.utime, (1, 2)), (os.truncate, 1)
        for change, *args in changes:
            for path in 'notes/a', 'private/a', 'state/key', 'work/link': refused(change, path, *args)
            if change != os.truncate: refused(change, os.open('notes/a', os.O_RDONLY), *args)
            change('work/a', *args); change(os.open('work/a', os.O_RDWR), *args)
        for mode in os.O_RDONLY, 3: refused(os.open, 'notes/a', mode | os.O_TRUNC)
        refused(os.setxattr, 'notes/a', 'user.a', b'')
        os.utime('work/link', (3, 4), follow_symlinks=False); os.utime('work/a', (5, 6))
        stat = os.stat('work/a')
        assert (stat.st_mode & 0o777, stat.st_mtime, stat.st_size, os.lstat('work/link').st_mtime) == (0o600, 6, 1, 4)
        ",
    );
    assert_eq!([world.read("notes/a"), world.read("private/a")], ["old", "old"]);
}

fn files_move_between_writable_folders(mut world: World) {
    (world.sandbox.read, world.sandbox.write) = (world.paths(&["notes"]), world.paths(&["work", "project/src"]));
    world.python(
        "
        os.mkdir('work/b'); os.rename('work/a', 'work/b/a'); os.link('work/b/a', 'work/c')
        os.rename('work/b/', 'project/src/b')
        draft = os.environ['TMPDIR'] + '/draft'
        write(draft); os.rename(draft, 'work/d')
        for move in os.rename, os.link:
            for path in 'notes/a', 'private/a', 'state/key': refused(move, path, 'work/e')
            refused(move, 'work/c', 'notes/c')
        refused(os.rename, 'work', 'project/src/work')
        ",
    );
    assert_eq!([world.read("project/src/b/a"), world.read("work/c"), world.read("work/d")], ["old", "old", "new"]);
}

fn git_works_in_a_write_grant(mut world: World) {
    world.sandbox.write = world.paths(&["project"]);
    let outcome = world.shell(
        "cd project; git config --global user.name A; git config --global user.email a@example.com
        git init -q; git add readme src; git commit -qm one; git mv src/a b; git commit -qm two
        git gc -q; git checkout -q HEAD~; git ls-files",
    );
    assert_eq!(outcome.stdout, "readme\nsrc/a\n");
}

fn the_system_is_readable_without_its_secrets(world: World) {
    world.python(
        "
        import getpass, mimetypes, ssl, time
        getpass.getuser(); mimetypes.init(); time.localtime(); read('/proc/self/stat'); read('/proc/meminfo')
        assert ssl.create_default_context().get_ca_certs()
        write('/dev/null'); write('/dev/stderr', ''); open('/dev/urandom', 'rb').read(1)
        refused(os.open, '/etc/shadow', os.O_RDONLY); refused(os.listdir, '/etc/ssl/private')
        ",
    );
}

fn a_wide_grant_works_around_what_is_hidden(mut world: World) {
    world.sandbox.write = world.paths(&["", "state/key"]);
    assert!(world.sandbox.check().unwrap().gaps().iter().any(|gap| gap.contains("state/key has no effect")));
    world.python(
        "
        assert 'notes' in os.listdir() and 'readme' in os.listdir('project')
        os.umask(0o027)
        for folder in '.', 'project', 'notes':
            os.makedirs(f'{folder}/b/c'); write(f'{folder}/b/c/d'); write(f'{folder}/e'); os.symlink('e', f'{folder}/f')
            assert read(f'{folder}/f') == 'new' and os.stat(f'{folder}/e').st_mode & 0o777 == 0o640
            os.rename(f'{folder}/b/c/d', f'{folder}/e'); os.remove(f'{folder}/f'); os.rmdir(f'{folder}/b/c')
        os.rename('project/e', 'project/readme')
        os.symlink('project/config', 'link')
        for path in 'project/config', 'state/key', 'link', 'notes/../state/key': refused(read, path)
        for path in 'project/config', 'project/lock', 'project/.lock.1', 'state/key', 'state/new':
            refused(write, path); refused(os.rename, 'e', path)
        for path in 'project/config', 'project', 'state', 'state/key': refused(os.rename, path, 'g')
        refused(os.link, 'project/config', 'g'); refused(os.remove, 'project/config'); refused(os.listdir, 'state')
        refused(os.mkdir, 'project/lock'); refused(os.symlink, 'readme', 'project/lock'); refused(write, 'link')
        ",
    );
    assert_eq!([world.read("project/readme"), world.read("project/config")], ["new", "old"]);
}

fn hidden_files_stay_hidden_when_replaced(mut world: World) {
    world.sandbox.read = world.paths(&["project"]);
    let script = "
        pause()
        assert read('project/readme') == read('project/new/a') == 'saved'
        refused(read, 'project/config'); refused(read, 'project/lock'); refused(write, 'project/readme')
        ";
    let running = world.start_python(script).paused();
    for file in ["project/config", "project/lock", "project/readme", "project/new/a"] {
        world.write(file, "saved");
    }
    running.resume().succeed();
}

fn a_grant_of_the_root_is_of_files_only(mut world: World) {
    world.sandbox.read = vec!["/".into()];
    world.python(
        "
        assert 'usr' in os.listdir('/') and read('private/a') == 'old'
        write('/dev/null'); read('/proc/self/stat')
        assert os.path.samestat(os.fstat(os.open('/proc/self/exe', os.O_RDONLY)), os.stat(sys.executable))
        refused(read, 'state/key'); refused(read, 'project/config'); refused(os.listdir, '/dev'); refused(write, 'a')
        ",
    );
}

fn code_runs_and_cannot_be_changed(mut world: World) {
    for program in ["state/code/run", "project/run"] {
        world.write(program, "#!/bin/sh\necho ran");
        fs::set_permissions(world.path(program), fs::Permissions::from_mode(0o755)).unwrap();
    }
    (world.sandbox.code, world.sandbox.write) = (world.paths(&["state/code", "project/run"]), world.paths(&[""]));
    let outcome = world.python(
        "
        for path in 'state/code/run', 'project/run':
            assert os.system(path) == 0
            refused(write, path); refused(os.remove, path); refused(os.rename, 'work/a', path)
            refused(os.link, path, 'work/b'); refused(os.chmod, path, 0o777)
        refused(write, 'state/code/new'); refused(read, 'state/key')
        ",
    );
    assert_eq!(outcome.stdout, "ran\nran\n");
}

fn symlinks_are_followed_and_stay_put(mut world: World) {
    symlink("../notes", world.path("work/notes")).unwrap();
    symlink("a", world.path("work/secret")).unwrap();
    world.sandbox.hidden.extend(world.paths(&["work/secret", "work/later/secret"]));
    (world.sandbox.read, world.sandbox.write) = (world.paths(&["work/notes"]), world.paths(&["work"]));
    world.python(
        "
        assert read('work/notes/a') == 'old'
        write('work/b')
        refused(read, 'work/secret'); refused(read, 'work/a'); refused(write, 'work/notes/a')
        refused(os.remove, 'work/secret'); refused(os.remove, 'work/notes'); refused(os.symlink, '.', 'work/later')
        ",
    );
}

fn a_granted_file_can_be_replaced_by_the_user(mut world: World) {
    world.sandbox.write = world.paths(&["work/a"]);
    let script = "
        pause()
        assert read('work/a') == 'saved'
        write('work/a'); refused(write, 'work/b')
        ";
    let running = world.start_python(script).paused();
    world.write("work/a", "saved");
    running.resume().succeed();
    assert_eq!(world.read("work/a"), "new");
}

fn home_is_kept_and_temporary_files_are_not(world: World) {
    let first = world.shell("echo kept > ~/a; echo lost > $TMPDIR/a; echo $TMPDIR");
    assert!(
        first.stdout.starts_with(world.path("state").to_str().unwrap()) && !fs::exists(first.stdout.trim()).unwrap()
    );
    assert_eq!(world.shell("cat ~/a; ls $TMPDIR").stdout, "kept\n");
}

fn mistakes_are_named(mut world: World) {
    fs::copy("/bin/true", world.path("private/true")).unwrap();
    let outcome = world.start(&world.launch(world.path("private/true"), &[])).finish();
    assert!(outcome.code == Some(127) && outcome.stderr.contains("add that to `read`"), "{}", outcome.stderr);
    for (grant, words) in [(world.path("absent"), "absent: No such file"), ("notes".into(), "absolute path")] {
        world.sandbox.read = vec![grant];
        let error = world.runtime.block_on(async { world.launch("true", &[]).spawn().err().unwrap().to_string() });
        assert!(error.contains(words), "{error}");
    }
}
