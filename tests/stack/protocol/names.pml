/* Callers in any of three partitions want one key or business key, whose home is partition 0.
   See docs/reference/protocol-model.md. */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#define with(defence) (WITHOUT != defence)
#define HOME 0

mtype:script = { partitions_request_name, partitions_reserve, partitions_vacate, client_submit, partitions_deliver };
mtype:defence = { permit, version, recall_version };
mtype:stage = { to_request, to_reserve, to_vacate, to_act };

bool used[3], permitted[3];
byte reserved_for;  /* HOME stands for no reservation */

/* Ids and versions are only ever compared with the latest, so one bit says whether a copy is still that. */
typedef Caller { mtype:stage stage = to_request; byte at, other; bool has_permit, saw_latest, has_vacated }
Caller callers[2];
bool latest_is_recalled, latest_is_vacated, an_older_was_vacated;  /* messages, which may come any number of times */

ltl name_in_one_partition { [] (used[0] + used[1] + used[2] <= 1) }

#define each(statement) statement(callers[0]); statement(callers[1])
#define outdate(caller) caller.saw_latest = false
#define void(caller) caller.has_permit = caller.has_permit && caller.at != partition
#define drop_permit permitted[partition] = false; each(void)
#define reserve_for(whom) \
  reserved_for = whom; each(outdate); an_older_was_vacated = an_older_was_vacated || latest_is_vacated; \
  latest_is_recalled = false; latest_is_vacated = false
#define me callers[_pid]
#define start_again me.stage = to_request; me.has_permit = false; me.saw_latest = false; me.has_vacated = false; me.other = 0

active [2] proctype Client() {
  mtype:script called;
  byte partition;
  do
  :: atomic {
    if
    :: me.stage == to_request -> called = partitions_request_name;
       if :: me.at = 0 :: me.at = 1 :: me.at = 2 fi;
       if
       :: used[me.at]
       :: else -> permitted[me.at] = me.at != HOME; me.has_permit = permitted[me.at]; me.stage = to_reserve
       fi
    :: me.stage == to_reserve -> called = partitions_reserve;
       if
       :: reserved_for == HOME && used[HOME] -> start_again
       :: reserved_for != HOME && reserved_for != me.at && !(me.has_vacated && (me.saw_latest || !with(version))) ->
          me.other = reserved_for; me.saw_latest = true; me.has_vacated = false; me.stage = to_vacate
       :: else -> reserve_for(me.at);
          if :: me.stage = to_act :: skip /* the reply is lost */ fi
       fi
    :: me.stage == to_vacate -> called = partitions_vacate; partition = me.other;
       if
       :: used[partition] -> start_again
       :: else -> drop_permit; me.has_vacated = true; me.stage = to_reserve
       fi
    :: me.stage == to_act -> called = client_submit; partition = me.at;
       if
       :: !used[partition] && (partition == HOME -> reserved_for == HOME : me.has_permit || !with(permit)) ->
          used[partition] = true; drop_permit
       :: else
       fi;
       start_again
    :: start_again  /* it dies */
    fi;
    called = 0; partition = 0 }
  od
}

inline names_on_recall() { latest_is_recalled = reserved_for != HOME }

inline names_on_vacate() {
  if
  :: !used[partition] -> drop_permit;
     latest_is_vacated = latest_is_vacated || latest_is_recalled && partition == reserved_for
  :: else
  fi
}

inline names_on_vacated() { reserve_for(HOME) }

active proctype Others() {
  mtype:script called;
  byte partition;
  do
  :: atomic {
    if :: partition = 0 :: partition = 1 :: partition = 2 fi;
    if
    :: used[partition] = false  /* it is erased, or its call is undone */
    :: drop_permit  /* it expires */
    :: reserved_for == HOME && !used[HOME] || reserved_for == partition ->
       called = partitions_reserve; reserve_for(partition)  /* a dead caller's request arrives */
    :: called = partitions_deliver;
       if
       :: names_on_recall()
       :: names_on_vacate()
       :: latest_is_vacated || an_older_was_vacated && !with(recall_version) -> names_on_vacated()
       fi
    fi;
    called = 0; partition = 0 }
  od
}
