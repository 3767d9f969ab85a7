/* Places a plan's arrays in the arena: each in the lowest gap that is free while it lives. */
#pragma once
#include "common.h"

enum { ALIGNMENT = 64 };
enum { ANYWHERE = -1, RELEASE = -2 };
#define ARENA_END ((i64)1 << 60)

/* A block comes to life at `offset` or ANYWHERE, or is RELEASEd. */
typedef struct {
    i64 block, bytes, offset;
} event;

/* In order and apart. The last one reaches to ARENA_END. */
typedef struct {
    range *at;
    i64 count;
} gaps;

/* Puts `count` new gaps, not yet filled in, in place of the `old` ones from the i-th on. */
static void splice(gaps *all, i64 i, i64 old, i64 count) {
    memmove(all->at + i + count, all->at + i + old, (all->count - i - old) * sizeof(range));
    all->count += count - old;
}

/* Takes `taken` out of the i-th gap. */
static void occupy(gaps *all, i64 i, range taken) {
    const range gap = all->at[i];
    const int before = gap.start < taken.start, after = taken.stop < gap.stop;
    splice(all, i, 1, before + after);
    if (before) all->at[i] = (range){gap.start, taken.start};
    if (after) all->at[i + before] = (range){taken.stop, gap.stop};
}

static void vacate(gaps *all, range freed) {
    i64 i = 0, joined = 0;
    while (all->at[i].stop < freed.start) i++;
    if (all->at[i].stop == freed.start) freed.start = all->at[i].start, joined++;
    if (all->at[i + joined].start == freed.stop) freed.stop = all->at[i + joined].stop, joined++;
    splice(all, i, joined, 1);
    all->at[i] = freed;
}

/* A helper for tapes. Inputs: the numbers of blocks and of events, and the events. Results: the
 * bytes of arena, and each block's offset. Scratch: two words for each block, and two more. */
int place(i64 *words) {
    const event *events = (const event *)(words + 2), *end = events + words[1];
    i64 *top = (i64 *)end, *offsets = top + 1;
    gaps all = {(range *)(offsets + words[0]), 1};
    all.at[0] = (range){0, ARENA_END}, *top = 0;
    for (const event *now = events; now < end; now++) {
        if (now->bytes < 0 || now->bytes >= ARENA_END / 2 - *top) return 1;
        const i64 bytes = ceil_div(now->bytes, ALIGNMENT) * ALIGNMENT;
        i64 *offset = offsets + now->block, i = 0;
        if (!bytes) {
            *offset = 0;
        } else if (now->offset == RELEASE) {
            vacate(&all, (range){*offset, *offset + bytes});
        } else {
            if (now->offset == ANYWHERE) while (all.at[i].stop - all.at[i].start < bytes) i++;
            else while (all.at[i].stop <= now->offset) i++;
            *offset = now->offset == ANYWHERE ? all.at[i].start : now->offset;
            occupy(&all, i, (range){*offset, *offset + bytes});
            *top = max(*top, *offset + bytes);
        }
    }
    return 0;
}
