/* Parking and resuming one job, as src/state/parking.c, src/hook/parker.c and
 * src/lease/{monitor,resumer,snapshot}.c do them, for one GPU. protocol.pml has the queue.
 *
 * The job has N processes. The first is on the GPU, and the others start CUDA at any moment. Its
 * keeper begins to park it PARKS times, and a rival takes the GPU whenever it finds it free. Each
 * read or write of shared state is a step of its own.
 *
 * Up to FAULTS of these happen, at any step: the death of the keeper, of a resumer or of a process,
 * giving up on the queue's lock, and calling a parking off. A stop is any delay, and so is free.
 *
 * Never together: the rival holds the GPU only while the job is parked and has nothing on it.
 * Every parked job resumes (-DLIVENESS): every run ends, and with the job running.
 *
 * Each -DNO_... removes a guard, and must make the check fail. */

#ifndef N
#define N 1
#endif
#ifndef PARKS
#define PARKS 2
#endif
#ifndef FAULTS
#define FAULTS 2
#endif
#define BIT(p) (1 << (p))
#define ME BIT(me)

/* Those who claim the GPU: the resumer of each process, the keeper's own, and the rival. */
#define KEEPER N
#define RIVAL (N + 1)
#define NOBODY (N + 2)

mtype = { RUNNING, LOCKING, SAVING, PARKED, RESUMING };
mtype state = RUNNING;
byte changes; /* with the state, this is the phase */

#define AT_WORK 0
#define LOCKED 1
#define SAVED 2
byte stage[N];

byte attending = 1, on_gpu = 1; /* a bit for each process */
byte claims;                    /* a bit for each live record in held/, besides the job's */
byte lock = NOBODY;
byte parks, faults;
bool has_keeper = true, rival_holds;

#define APART assert(!rival_holds || !on_gpu && state == PARKED)
#define FAULT faults < FAULTS -> faults++

/* The last is the first again if there is only one. */
#define IS_AT(p, test) ((attending & BIT(p)) && stage[p] test)
#define ANY(test) (IS_AT(0, test) || IS_AT(N - 1, test))
#ifndef LIVENESS
#define CAN_ADVANCE (state == LOCKING || state == SAVING || state == RESUMING)
#else
/* A try in vain changes nothing, and leaving those out lets every run end. */
#define CAN_ADVANCE (state == LOCKING && !ANY(< LOCKED) || state == SAVING && !ANY(< SAVED) || \
                     state == RESUMING && !ANY(!= AT_WORK))
#endif

/* parking_change */
inline change(next)
{
    if
    :: changes == phase -> state = next; changes++; APART
    :: else
    fi;
    phase = 0
}

#define SCAN(test) \
    do \
    :: atomic { i < N -> found = found || IS_AT(i, test); i++ } \
    :: atomic { i == N -> i = 0; break } \
    od

/* advance_once, after the phase has been read. */
inline advance()
{
    if
    :: seen == LOCKING -> SCAN(< LOCKED)
#ifndef NO_WAIT_FOR_ALL
    :: seen == SAVING -> SCAN(< SAVED)
#endif
#ifndef NO_SINGLE_SCAN
    :: seen == RESUMING -> SCAN(!= AT_WORK)
#else
    :: seen == RESUMING -> SCAN(== SAVED); SCAN(== LOCKED)
#endif
    :: else
    fi;
    atomic {
        if
        :: !found -> change((seen == LOCKING -> SAVING : (seen == SAVING -> PARKED : RUNNING)))
        :: else -> phase = 0
        fi;
        found = false;
        seen = 0
    }
}

#define IS_LEAVING (state == LOCKING || state == SAVING || state == PARKED)

/* follow_job. What a process does follows from the state that it has read, however long ago. */
proctype Process(byte me)
{
    byte i, phase;
    mtype seen;
    bool found, has_cuda = (me == 0);
    if
    :: me == 0
#ifndef NO_SLOT_FIRST
    :: me != 0 -> attending = attending | ME
#else
    :: me != 0 && state == RUNNING -> has_cuda = true; atomic { attending = attending | ME; on_gpu = on_gpu | ME; APART }
#endif
    fi;
    {
        do
        :: atomic { CAN_ADVANCE -> seen = state; phase = changes }; advance()
        :: IS_LEAVING && stage[me] == AT_WORK -> stage[me] = LOCKED
        :: IS_LEAVING && state != LOCKING && stage[me] == LOCKED ->
            atomic { on_gpu = on_gpu & ~ME; stage[me] = SAVED }
        :: !IS_LEAVING && stage[me] == SAVED ->
            atomic { on_gpu = on_gpu | (has_cuda -> ME : 0); APART };
            stage[me] = LOCKED
        :: !IS_LEAVING && stage[me] == LOCKED && !ANY(== SAVED) -> stage[me] = AT_WORK
        :: !has_cuda && state == RUNNING && stage[me] == AT_WORK ->
            atomic { has_cuda = true; on_gpu = on_gpu | ME; APART }
        od
    } unless {
        atomic { !(attending & ME) -> i = 0; phase = 0; seen = 0; found = false; has_cuda = false }
    }
}

proctype Keeper()
{
    byte i, phase;
    mtype seen;
    bool found;
    {
        do
        :: atomic { state == RUNNING && parks < PARKS -> parks++; state = LOCKING; changes++ }
        :: atomic { CAN_ADVANCE -> seen = state; phase = changes }; advance()
        od
    } unless {
        atomic { !has_keeper -> i = 0; phase = 0; seen = 0; found = false }
    }
}

inline take_lock()
{
    if
    :: lock == NOBODY -> lock = me
    :: lock != NOBODY && FAULT
    fi
}

/* A listing of held/, one file at a time. */
inline list_claims()
{
    do
    :: atomic { i < NOBODY -> busy = busy || i != me && (claims & BIT(i)); i++ }
    :: atomic { i == NOBODY -> i = 0; break }
    od
}

/* has_resumed. A resumer has no need of it, since it takes its own job for parked anyway. */
#define REREAD busy = busy || me == RIVAL && changes != phase

/* After a snapshot has shown the GPU free. Leaves `busy` false if it is now held. */
inline claim()
{
    claims = claims | ME;
#ifdef NO_REREAD_LAST
    REREAD;
#endif
#ifndef NO_CONFIRM
    list_claims();
#endif
#if !defined(NO_REREAD) && !defined(NO_REREAD_LAST)
    REREAD;
#endif
    atomic { claims = (busy -> claims & ~ME : claims); lock = (lock == me -> NOBODY : lock) }
}

/* The snapshot is one step. One that is spread out can only be staler, like one followed by a
 * delay. */
#define SEEMS_FREE (state == PARKED && !claims)

proctype Rival()
{
    byte me = RIVAL, i, phase, served;
    bool busy;
    do
    :: atomic { served < PARKS && SEEMS_FREE && (lock == NOBODY || faults < FAULTS) -> take_lock(); phase = changes };
        claim();
        if
        :: atomic { !busy -> rival_holds = true; phase = 0; served++; APART };
            atomic { rival_holds = false; claims = claims & ~ME }
        :: atomic { busy -> busy = false; phase = 0 }
        fi
    od
}

/* The first process keeps a resumer running, or the keeper is one if there is no process. One that
 * has been dismissed may go on for a while, beside the next. */
byte dying, gone;
#define IS_WANTED (me == KEEPER -> has_keeper && !attending : (attending & (2 * ME - 1)) == ME)

proctype Resumer(byte me)
{
    byte i, phase;
    bool busy;
    do
    :: {
            atomic {
                IS_WANTED && !(gone & ME) && SEEMS_FREE && (lock == NOBODY || faults < FAULTS) ->
                take_lock();
                phase = changes
            };
            claim();
#ifdef NO_HAND_OVER
            claims = claims & ~ME;
#endif
            atomic {
                if
                :: !busy -> change(RESUMING)
                :: else -> busy = false; phase = 0
                fi
            };
            claims = claims & ~ME
        } unless {
            atomic {
                dying & ME -> dying = dying & ~ME;
#ifdef NO_RESTART
                gone = gone | ME;
#endif
                claims = claims & ~ME;
                lock = (lock == me -> NOBODY : lock);
                i = 0; phase = 0; busy = false
            }
        }
    od
}

#define IS_CLAIMING(p) (lock == p || (claims & BIT(p)))

proctype Accidents()
{
    do
    :: atomic { has_keeper && FAULT; has_keeper = false; dying = dying | (IS_CLAIMING(KEEPER) -> BIT(KEEPER) : 0) }
    :: atomic { IS_CLAIMING(0) && FAULT; dying = dying | 1 }
    :: atomic { N > 1 && IS_CLAIMING(N - 1) && FAULT; dying = dying | BIT(N - 1) }
    :: atomic { (attending & 1) && FAULT; attending = attending & ~1; on_gpu = on_gpu & ~1 }
    :: atomic { (state == LOCKING || state == SAVING) && FAULT; state = RESUMING; changes++ }
#ifdef LIVENESS
    :: faults < FAULTS -> faults = FAULTS /* or the run ends with fewer */
#endif
    od
}

#define HAS_RESUMED (state == RUNNING && on_gpu == attending && !ANY(!= AT_WORK))

init
{
    byte p;
    bool has_resumed;
    atomic {
        for (p : 0 .. N - 1) {
            run Process(p);
            run Resumer(p)
        };
        run Keeper();
        run Resumer(KEEPER);
        run Rival();
        run Accidents()
    };
    timeout -> has_resumed = HAS_RESUMED || !attending && !has_keeper;
    assert(has_resumed)
}
