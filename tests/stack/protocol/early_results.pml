/* A workflow goes on with its first step's result, and sends the second step's intent, before the first's marker is
   confirmed. See docs/reference/protocol-model.md. */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#define with(defence) (WITHOUT != defence)

mtype:script = { worker_commit, nested_step, maintenance_beat, operator_resolve };
mtype:defence = { after, confirmation };
mtype:place = { running, doubted, replaced, own_marker, other_marker };
mtype:reply = { accepted, refused };

mtype:place first = running;
bool second_has_intent, second_was_called;
mtype:reply to_marker, to_intent;  /* what the worker has heard */

#define first_has_ended (first == own_marker || first == other_marker)
ltl no_intent_before_the_marker { [] (second_has_intent -> first_has_ended) }
ltl no_call_on_a_lost_result { [] (second_was_called -> first == own_marker && second_has_intent) }

/* Requests arrive in any order, any number of times. Each reply may be lost. */
#define answer(reply, is_accepted) if :: !reply -> reply = (is_accepted -> accepted : refused) :: skip fi

active proctype Redis() {
  mtype:script script;
  do
  :: atomic {
    if
    :: script = worker_commit;
       first = (first == running || first == doubted -> own_marker : first);
       answer(to_marker, first == own_marker)
    :: script = nested_step;
       second_has_intent = second_has_intent || first_has_ended || !with(after);
       answer(to_intent, second_has_intent)
    :: first == running -> script = maintenance_beat; first = doubted
    :: first == doubted || first == replaced -> script = operator_resolve;
       if :: first = replaced :: first = other_marker fi
    fi;
    script = 0 }
  od
}

active proctype Worker() {
  do
  :: d_step { to_intent == accepted && (to_marker == accepted || !with(confirmation)) -> second_was_called = true }
  :: d_step { to_intent == refused && to_marker == accepted -> to_intent = 0 }  /* it asks again */
  od
}
