/* Two callers fork a session under one id in another partition, while a third erases the fork, or the
   session with its forks. See docs/reference/protocol-model.md. */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#define with(defence) (WITHOUT != defence)

mtype:script = {
  partitions_permit_fork, partitions_list_fork, partitions_unlist_fork, client_amend, queries_snapshot, lifecycle_erase
};
mtype:defence = { fork_permit, fork_mark, unlist_mark };
mtype:stage = {
  to_begin, to_list, to_make, to_void, to_look, to_read_mark, to_void_again, to_remove_fork, to_unlist, to_remove_source
};

bool has_source = true, has_fork, is_listed, permitted[2];
bool saw_latest_mark, may_unlist;  /* marks are only compared with the latest */

ltl no_fork_outlives_an_erasure { [] (has_source || !has_fork) }

#define void_permits called = partitions_permit_fork; permitted[0] = false; permitted[1] = false

active [2] proctype Forker() {
  mtype:script called;
  mtype:stage next = to_begin;
  do
  :: atomic {
    if
    :: next == to_begin -> called = partitions_permit_fork; permitted[_pid] = true; next = to_list
    :: next == to_list -> called = partitions_list_fork;
       if
       :: has_source -> is_listed = true; saw_latest_mark = false; may_unlist = false; next = to_make
       :: else -> next = to_begin
       fi
    :: next == to_make -> called = client_amend;
       has_fork = has_fork || permitted[_pid] || !with(fork_permit); permitted[_pid] = false; next = to_begin
    :: permitted[_pid] = false  /* it expires */
    :: next = to_begin  /* it dies */
    fi;
    called = 0 }
  od
}

active proctype Eraser() {
  mtype:script called;
  mtype:stage next = to_begin;
  bool takes_source;
  do
  :: atomic {
    if
    :: next == to_begin -> called = queries_snapshot; saw_latest_mark = true; takes_source = true;
       next = (is_listed -> to_void : to_remove_source)
    :: next == to_begin -> takes_source = false; next = to_look
    :: next == to_void -> void_permits; next = to_look
    :: next == to_look -> called = queries_snapshot; next = (has_fork -> to_read_mark : to_remove_source)
    :: next == to_read_mark -> called = queries_snapshot; may_unlist = true; next = to_void_again
    :: next == to_void_again -> void_permits; next = to_remove_fork
    :: next == to_remove_fork -> called = lifecycle_erase; has_fork = false; next = to_unlist
    :: next == to_unlist -> called = partitions_unlist_fork;
       is_listed = is_listed && with(unlist_mark) && !may_unlist; next = to_remove_source
    :: next == to_remove_source -> called = lifecycle_erase;
       has_source = has_source && (!takes_source || with(fork_mark) && !saw_latest_mark); next = to_begin
    :: next = to_begin  /* it dies, and is run again */
    fi;
    called = 0 }
  od
}
