/* Two steps borrow a limit's one slot from the first partition. Each may give up and ask again, under a new id.
   See docs/reference/protocol-model.md. */

#ifndef WITHOUT
#define WITHOUT 0
#endif
#define with(defence) (WITHOUT != defence)
#define LOANS 3
#define NONE LOANS

mtype:script = { worker_claim, worker_commit, partitions_deliver, partitions_collect };
mtype:defence = { loan_id, repayment, borrower_ends };
mtype:place = { idle, asking, lent, running };
mtype:state = { in_line, granted };
mtype:post = { due, delivered };  /* A message that was delivered may come again. */

mtype:place place[2] = idle;
byte loan_of[2] = NONE, borrower[LOANS], drawn, slots;
mtype:state loan[LOANS];
mtype:post borrow[LOANS], answer[LOANS], repay[LOANS];

#define is_quiet(id) (borrow[id] != due && answer[id] != due && repay[id] != due && loan[id] != in_line)
ltl limit_is_never_exceeded { [] (place[0] != running || place[1] != running) }
ltl no_slot_is_left_taken { [] (place[0] == idle && place[1] == idle && is_quiet(0) && is_quiet(1) && is_quiet(2) -> slots == 0) }

active [2] proctype Step() {
  mtype:script called;
  do
  :: atomic {
    if
    :: place[_pid] == idle && drawn < LOANS -> called = worker_claim;
       place[_pid] = asking; loan_of[_pid] = drawn; borrower[drawn] = _pid; borrow[drawn] = due; drawn++
    :: place[_pid] == lent -> called = worker_claim; place[_pid] = running
    :: place[_pid] != idle -> called = worker_commit;  /* or it is cancelled, or taken from a dead worker */
       repay[loan_of[_pid]] = due; place[_pid] = idle; loan_of[_pid] = NONE
    fi;
    called = 0 }
  od
}

inline lender_on_borrow() {
  if
  :: loan[id] == granted -> answer[id] = due
  :: else -> loan[id] = in_line
  fi
}

inline lender_on_repay() { slots = slots - (loan[id] == granted); loan[id] = 0 }

inline loans_on_answer() {
  if
  :: loan_of[borrower[id]] == id || loan_of[borrower[id]] != NONE && !with(loan_id) ->
     place[borrower[id]] = (place[borrower[id]] == asking -> lent : place[borrower[id]])
  :: else -> repay[id] = (with(repayment) -> due : repay[id])
  fi
}

active proctype Relay() {
  mtype:script called;
  byte id;
  do
  :: atomic {
    if :: id = 0 :: id = 1 :: id = 2 fi;
    called = partitions_deliver;
    if
    :: borrow[id] -> borrow[id] = delivered; lender_on_borrow()
    :: answer[id] -> answer[id] = delivered; loans_on_answer()
    :: repay[id] || loan[id] == granted && !with(borrower_ends) ->
       repay[id] = (repay[id] -> delivered : 0); lender_on_repay()
    :: loan[id] == in_line && slots == 0 -> called = partitions_collect; loan[id] = granted; slots++; answer[id] = due
    :: else
    fi;
    called = 0; id = 0 }
  od
}
