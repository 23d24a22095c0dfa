#include "hook/imports.h"

#include "driver/libcuda.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

static void *libcuda(void)
{
    static void *library;
    return library ? library : (library = dlopen(LIBCUDA, RTLD_LAZY | RTLD_NOLOAD));
}

void *libcuda_function(const char *name)
{
    return libcuda() ? dlsym(libcuda(), name) : NULL;
}

int libcuda_version(void)
{
    int (*get_version)(int *) = libcuda_function("cuDriverGetVersion"), version = 0;
    return get_version && get_version(&version) == 0 ? version : 0;
}

// NOLINTBEGIN(performance-no-int-to-ptr): ELF gives addresses as integers
static ElfW(Xword) dynamic_value(const struct link_map *object, ElfW(Sxword) tag)
{
    for (const ElfW(Dyn) *entry = object->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* Without dladdr, since a thread that is blocked in CUDA may hold the loader's lock. An object's
 * code lies before its dynamic section. */
static bool is_in_code(const struct link_map *object, void *address)
{
    return (uintptr_t)address >= object->l_addr && (uintptr_t)address < (uintptr_t)object->l_ld;
}

static bool write_slot(void **slot, void *value)
{
    uintptr_t page_size = (uintptr_t)getpagesize();
    if (mprotect((void *)((uintptr_t)slot & -page_size), page_size, PROT_READ | PROT_WRITE) < 0)
        return false;
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    return true;
}

bool imports_replace(const char *name, void *replacement, void *original)
{
    struct link_map *object;
    if (!libcuda() || dlinfo(libcuda(), RTLD_DI_LINKMAP, &object) < 0)
        return false;
    const ElfW(Sym) *symbols = (void *)dynamic_value(object, DT_SYMTAB);
    const char *names = (void *)dynamic_value(object, DT_STRTAB);
    if (!symbols || !names)
        return false;
    /* The tens of thousands of relocations that name no symbol come first, and are skipped. */
    const struct {
        const ElfW(Rela) * entries;
        size_t first, size;
        bool is_lazy;
    } tables[] = {
        {(void *)dynamic_value(object, DT_JMPREL), 0, dynamic_value(object, DT_PLTRELSZ), true},
        {(void *)dynamic_value(object, DT_RELA), dynamic_value(object, DT_RELACOUNT),
         dynamic_value(object, DT_RELASZ), false},
    };
    bool found = false;
    for (int t = 0; t < LENGTH(tables); t++) {
        for (size_t i = tables[t].first;
             tables[t].entries && i < tables[t].size / sizeof(ElfW(Rela)); i++) {
            const ElfW(Rela) *entry = &tables[t].entries[i];
            void **slot = (void **)(object->l_addr + entry->r_offset);
            if (strcmp(names + symbols[ELF64_R_SYM(entry->r_info)].st_name, name) != 0)
                continue;
            /* A slot that is not bound yet leads to the loader, which would bind it and undo this.
             */
            if (!(tables[t].is_lazy && is_in_code(object, *slot)))
                memcpy(original, slot, sizeof *slot);
            found |= write_slot(slot, replacement);
        }
    }
    return found;
}
// NOLINTEND(performance-no-int-to-ptr)
