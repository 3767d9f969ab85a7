/* Runs plans: lists of kernel calls that Python laid out, each for a family of array shapes.
 * runtime.py mirrors the structs; plan.py writes the steps. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#include "arena.h"
#include "dividing.h"
#include "interpreter.h"
#include "tape.h"
#include "threads.h"

enum { ARENA, ABSOLUTE, TAPE, KEPT, FIRST_FREE_SLOT }; /* slots of a table of bases */
enum { HUGE_PAGE = 2 << 20, ALWAYS_KEPT_BYTES = 256 << 20 };
enum { OK, UNPLANNED, CHECK_FAILED, OUT_OF_MEMORY, INTERRUPTED, OVERTAKEN };

/* Nanoseconds. Getting the GIL back from a busy thread takes 5 ms, so a short call keeps it. */
enum { LONG_CALL = 1000000, BETWEEN_SIGNAL_CHECKS = 100000000, BETWEEN_CLOCK_READINGS = 100000 };

/* The part of a plan that holds sizes. */
typedef struct {
    i64 arena_bytes, answers_offset;
    i64 words[]; /* the exports' shapes, then the steps */
} program;

/* The plans of one stage are siblings; those of the next stage, which build on it, its children.
 * A plan may also end within its stage, with `answers` to a decision. They are its children's key.
 * Other plans' key is the shapes and strides of their imports.
 *
 * A frame fits a plan to a key in its own words, from `first` to `end`: there lie the plan's
 * number, the key, the sizes on its tape and, from `program_at`, its program. */
typedef struct plan {
    struct plan *sibling, *child;
    const instruction *tape;
    const i64 *constants, *program;
    const i64 *holes; /* pairs of a word of the program and the size that belongs there */
    const i64 *recipes;
    i64 *clocks;      /* if not NULL, each step adds its nanoseconds to its own */
    i64 number, first, program_at, end, instructions, hole_count, shape_words;
    i64 steps, first_slot, imports, exports, last, answers, answers_slot;
    i64 recipe_count, recipe_bytes, kept_first, kept_end;
    double pace;        /* of its latest run: nanoseconds for each unit of `bulk`, or 0 */
    struct frame *user; /* in a root, the frame that is in a call */
} plan;

typedef struct {
    char *memory;
    i64 bytes;
} arena;

/* One call in progress. The backends know the first three fields and no symbol of this library. */
typedef struct frame {
    i64 *port; /* addresses of the arrays passed in or out, then the key */
    const i64 *(*prepare)(struct frame *, i64 first, i64 imports, i64 key_words);
    i64 (*run)(struct frame *);
    void (*make_plan)(void);
    plan *root, *current;
    char **bases; /* where offsets count from */
    arena arena;
    i64 status;
    const i64 *key; /* for make_plan */
    i64 key_words;
    i64 *words, room; /* for the plans of the latest call, one after another */
    arena kept;       /* what their recipes made, likewise */
    i64 **versions;   /* of the state, by slot */
    i64 **written;    /* those of the state that a call writes, up to a NULL */
    PyObject *raised[3]; /* by a signal's handler: the type, value and traceback */
} frame;

static pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER; /* guards the pool and `spare` */
static arena spare;                                      /* passed from call to call, still warm */

/* What holds while a thread has `busy` to run a plan. */
static struct {
    frame *call;
    PyThreadState *thread; /* if it has released the GIL */
    uint64_t float_mode;   /* Python's */
    i64 due;               /* when a loop should next look for signals */
} running;

static void lock(void) { pthread_mutex_lock(&busy); }
static void unlock(void) { pthread_mutex_unlock(&busy); }

/* Nobody waits for the GIL with `busy` held, since a thread that forks takes both. */
static void leave_python(frame *call, int releases_gil, i64 now) {
    PyThreadState *thread = releases_gil ? PyEval_SaveThread() : NULL;
    lock();
    running.call = call, running.thread = thread, running.float_mode = float_mode();
    running.due = now + (releases_gil ? BETWEEN_SIGNAL_CHECKS : LONG_CALL);
    set_float_mode(running.float_mode | FLUSH_TO_ZERO);
}

static void return_to_python(void) {
    PyThreadState *thread = running.thread;
    set_float_mode(running.float_mode);
    unlock();
    if (thread) PyEval_RestoreThread(thread);
}

/* A signal's handler may call the function that it interrupted, which spoils the first call. */
static int is_overtaken(frame *call) {
    if (call->root->user != call) call->status = OVERTAKEN;
    return call->status == OVERTAKEN;
}

/* Lets Python handle signals, and goes on without the GIL. Returns whether the call must end. */
static int handle_signals(void) {
    frame *call = running.call;
    return_to_python();
    if (PyErr_CheckSignals()) {
        PyErr_Fetch(call->raised, call->raised + 1, call->raised + 2);
        call->status = INTERRUPTED;
    }
    int ends = call->status == INTERRUPTED || is_overtaken(call);
    leave_python(call, 1, nanoseconds());
    return ends;
}

/* Makes room for so many bytes, and keeps the contents. */
static int grow(arena *own, i64 bytes, i64 alignment) {
    if (own->memory && bytes <= own->bytes) return 1;
    void *grown;
    bytes = ceil_div(bytes + 1, alignment) * alignment;
    if (posix_memalign(&grown, alignment, bytes)) return 0;
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(grown, bytes, MADV_HUGEPAGE);
#endif
    if (own->memory) memcpy(grown, own->memory, own->bytes);
    free(own->memory);
    *own = (arena){grown, bytes};
    return 1;
}

static int reserve(arena *own, i64 bytes) {
    if (!own->memory) {
        *own = spare, spare = (arena){0};
        const int is_wasteful =
            own->bytes > ALWAYS_KEPT_BYTES && own->bytes > 8 * bytes && bytes > HUGE_PAGE;
        if (is_wasteful || own->bytes < bytes) free(own->memory), *own = (arena){0};
    }
    return grow(own, bytes, HUGE_PAGE);
}

static void hand_back(arena *own) {
    if (own->bytes > spare.bytes) {
        free(spare.memory);
        spare = *own;
    } else {
        free(own->memory);
    }
    *own = (arena){0};
}

/* Whether the plan serves the call's key. If so, it is ready in the call's words. */
static int fit(frame *call, const plan *candidate) {
    if (call->room <= candidate->end) {
        i64 *grown = realloc(call->words, (candidate->end + 1) * sizeof *grown);
        if (!grown) return 0;
        call->words = grown, call->room = candidate->end + 1;
    }
    i64 *words = call->words;
    words[candidate->first] = 0;
    memcpy(words + candidate->first + 1, call->key, call->key_words * sizeof *words);
    if (!replay(candidate->tape, candidate->instructions, candidate->constants, words)) return 0;
    memcpy(words + candidate->program_at, candidate->program,
           (candidate->end - candidate->program_at) * sizeof *words);
    for (i64 i = 0; i < candidate->hole_count; i++)
        words[candidate->holes[2 * i]] = words[candidate->holes[2 * i + 1]];
    words[candidate->first] = candidate->number;
    words[candidate->end] = 0; /* its child must be fitted anew */
    return 1;
}

/* The child of the current plan that serves the call's key, or NULL. */
static plan *find(frame *call) {
    const i64 *fitted = call->words + call->current->end;
    for (plan *next = call->current->child; next && call->words; next = next->sibling)
        if (next->number == *fitted && !memcmp(fitted + 1, call->key, call->key_words * sizeof(i64)))
            return next;
    for (plan *next = call->current->child; next; next = next->sibling)
        if (fit(call, next)) return next;
    return NULL;
}

static const program *program_of(const frame *call) {
    return (const program *)(call->words + call->current->program_at);
}

/* Each step: kernel, tasks, operands, words, (base, offset)..., word... */
static int run_steps(const i64 *code, i64 steps, char *const *bases, i64 *clocks) {
    for (i64 step = 0; step < steps; step++) {
        kernel function = (kernel)code[0];
        i64 tasks = code[1], operands = code[2], words = code[3];
        void *arrays[operands];
        code += 4;
        for (i64 i = 0; i < operands; i++, code += 2)
            arrays[i] = (void *)((intptr_t)bases[code[0]] + code[1]);
        if (clocks) clocks[step] -= nanoseconds();
        int failed = tasks && run_tasks(function, arrays, code, tasks);
        if (clocks) clocks[step] += nanoseconds();
        if (failed) return CHECK_FAILED;
        code += words;
    }
    return OK;
}

typedef struct {
    i64 count, arena, operands, steps; /* arrays[arena] is followed by the tape and the operands */
    i64 words[];                       /* the bytes that each operand moves a turn, then the code */
} repeat_args;

/* Runs an inner plan `count` times. It is always one task, so the inner steps may use the pool.
 * It precedes all writes to state, so a signal may end it. */
KERNEL(repeat, repeat_args) {
    (void)task, (void)tasks;
    char *bases[FIRST_FREE_SLOT + args->operands], **moving = bases + FIRST_FREE_SLOT;
    bases[ARENA] = arrays[args->arena], bases[ABSOLUTE] = NULL;
    bases[TAPE] = arrays[args->arena + 1];
    memcpy(moving, arrays + args->arena + 2, args->operands * sizeof *moving);
    i64 start = nanoseconds(), next_reading = 1;
    for (i64 turn = 0; turn < args->count; turn++) {
        if (turn == next_reading) {
            i64 now = nanoseconds();
            next_reading += 1 + turn * BETWEEN_CLOCK_READINGS / (now - start + 1);
            if (now > running.due && handle_signals()) return 1;
        }
        if (run_steps(args->words + args->operands, args->steps, bases, NULL)) return 1;
        for (i64 i = 0; i < args->operands; i++) moving[i] += args->words[i];
    }
    return 0;
}

/* Follows the plan's recipes whose results are out of date; see keeping.py. They work in the arena
 * from `scratch` on. Each is the counts of its slots, steps and words, then its slots and steps.
 *
 * The plan's kept memory starts with its number and, for each recipe, the sum of the versions that
 * it was made from. A version only grows, or is below zero if changes go uncounted. */
static int refresh(frame *call, char *scratch) {
    const plan *now = call->current;
    const int is_first = !call->kept.memory;
    const i64 bytes = now->kept_end + sizeof(i64);
    if (!grow(&call->kept, bytes, bytes < HUGE_PAGE ? ALIGNMENT : HUGE_PAGE)) return 0;
    call->bases[KEPT] = call->kept.memory, call->bases[ARENA] = scratch;
    i64 *number = (i64 *)(call->kept.memory + now->kept_first), *sums = number + 1;
    const int is_new = is_first || *number != now->number;
    const i64 *recipe = now->recipes;
    for (i64 i = 0; i < now->recipe_count; i++, recipe += 3 + recipe[0] + recipe[2]) {
        i64 sum = 0, signs = 0;
        for (const i64 *slot = recipe + 3; slot < recipe + 3 + recipe[0]; slot++)
            sum += *call->versions[*slot], signs |= *call->versions[*slot];
        if (is_new || signs < 0 || sum != sums[i])
            run_steps(recipe + 3 + recipe[0], recipe[1], call->bases, NULL);
        sums[i] = sum;
    }
    *number = now->number;
    if (is_new) *(i64 *)(call->kept.memory + now->kept_end) = 0; /* the next plan's number */
    return 1;
}

/* A rough measure of the work in the current plan, which grows with the shapes it is fitted to. */
static double bulk(const frame *call) {
    const i64 *key = call->words + call->current->first + 1;
    double sum = 1 + program_of(call)->arena_bytes;
    for (i64 i = 0; i < call->key_words; i++) sum += llabs(key[i]);
    return sum;
}

static i64 execute(frame *call) {
    plan *now = call->current;
    const program *own = program_of(call);
    const double work = bulk(call);
    const i64 start = nanoseconds();
    leave_python(call, !now->pace || now->pace * work > LONG_CALL, start);
    int status = OUT_OF_MEMORY;
    if (reserve(&call->arena, own->arena_bytes + now->recipe_bytes) &&
        (!now->recipe_count || refresh(call, call->arena.memory + own->arena_bytes))) {
        call->bases[ARENA] = call->arena.memory, call->bases[TAPE] = (char *)call->words;
        status = run_steps(own->words + now->shape_words, now->steps, call->bases, now->clocks);
    }
    if (!status) now->pace = (nanoseconds() - start + 1) / work;
    if (!status && now->last) hand_back(&call->arena), call->root->user = NULL;
    return_to_python();
    for (i64 **version = call->written; !status && now->last && *version; version++) ++**version;
    if (!call->status) call->status = status;
    return call->status;
}

/* Picks the plan for the arrays in the port, and runs those that lead to decisions. Returns the
 * shapes to allocate for the plan that ends the stage, or NULL. */
const i64 *prepare(frame *call, i64 first, i64 imports, i64 key_words) {
    if (first) call->current = call->root, call->root->user = call, call->status = OK;
    if (is_overtaken(call)) return NULL;
    call->key = call->port + imports, call->key_words = key_words;
    for (;;) {
        plan *found = find(call);
        if (!found) {
            call->make_plan();
            if (is_overtaken(call)) return NULL;
            found = find(call);
        }
        if (!found) {
            call->status = UNPLANNED;
            return NULL;
        }
        call->current = found;
        memcpy(call->bases + found->first_slot, call->port, found->imports * sizeof(char *));
        if (!found->answers) return program_of(call)->words;
        if (execute(call)) return NULL;
        intptr_t base = (intptr_t)call->bases[found->answers_slot];
        call->key = (i64 *)(base + program_of(call)->answers_offset);
        call->key_words = found->answers;
    }
}

/* Runs the prepared plan into the arrays whose addresses are in the port. Returns the status. */
i64 run(frame *call) {
    const plan *now = call->current;
    memcpy(call->bases + now->first_slot + now->imports, call->port, now->exports * sizeof(char *));
    return execute(call);
}

static void unlock_in_child(void) { forget_workers(), unlock(); }

/* Ends a call that did not reach its last stage. Returns its status, or raises what ended it. */
i64 abandon(frame *call) {
    i64 status = call->status;
    lock(), hand_back(&call->arena), unlock();
    call->root->user = NULL, call->status = OK;
    if (status == INTERRUPTED) PyErr_Restore(call->raised[0], call->raised[1], call->raised[2]);
    return status;
}

/* Ends the life of a frame. */
void discard(frame *call) { free(call->words), free(call->kept.memory); }

__attribute__((constructor)) static void on_load(void) {
    pthread_atfork(lock, unlock, unlock_in_child);
}
