package sluicetest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice"
)

// TestStore checks that a store keeps the contract of [sluice.Store], and returns
// an error that describes the first breach.
//
// It calls open twice, for the same storage, which must begin empty. If the store is an io.Closer,
// it is closed after each use. The checks cover order, keys of up to 2 KiB and values of up to 1 MiB,
// deletion, separate spaces, a write of 2,500 changes, whole writes, concurrent use and reopening.
// Run them with -race. They cannot tell whether a write would survive a power cut.
func TestStore(open func() (sluice.Store, error)) error {
	c := &storeCheck{want: map[string]map[string]string{}}
	err := c.session(open, []storeStep{
		{"a space never written", c.beginsEmpty},
		{"keys of any bytes", c.ordersKeys},
		{"a scan that is stopped", c.stops},
		{"separate spaces", c.separatesSpaces},
		{"values of any bytes", c.keepsValues},
		{"changes in order", c.appliesInOrder},
		{"a large write", c.takesMany},
		{"a write that fails", c.failsWhole},
		{"concurrent use", c.isConcurrent},
	})
	if err != nil {
		return err
	}
	return c.session(open, []storeStep{{"after reopening", c.compare}})
}

// A storeCheck holds a store, and a model of what it should contain.
type storeCheck struct {
	store sluice.Store
	want  map[string]map[string]string
}

type storeStep struct {
	name string
	run  func() error
}

func (c *storeCheck) session(open func() (sluice.Store, error), steps []storeStep) (err error) {
	if c.store, err = open(); err != nil {
		return fmt.Errorf("sluicetest: opening the store: %w", err)
	}
	if c.store == nil {
		return errors.New("sluicetest: opening the store: got nil, with no error")
	}
	if closer, ok := c.store.(io.Closer); ok {
		defer func() {
			if closing := closer.Close(); closing != nil && err == nil {
				err = fmt.Errorf("sluicetest: closing the store: %w", closing)
			}
		}()
	}
	for _, step := range steps {
		if err := step.run(); err != nil {
			return fmt.Errorf("sluicetest: %s: %w", step.name, err)
		}
	}
	return nil
}

func put(space, key, value string) sluice.Change {
	return sluice.Change{Space: space, Key: key, Value: []byte(value)}
}

// write makes the changes, and checks all that the store then holds.
func (c *storeCheck) write(changes ...sluice.Change) error {
	c.expect(changes...)
	if err := c.store.Write(changes); err != nil {
		return fmt.Errorf("Write: %w", err)
	}
	return c.compare()
}

func (c *storeCheck) expect(changes ...sluice.Change) {
	for _, change := range changes {
		if c.want[change.Space] == nil {
			c.want[change.Space] = map[string]string{}
		}
		if c.want[change.Space][change.Key] = string(change.Value); change.Value == nil {
			delete(c.want[change.Space], change.Key)
		}
	}
}

func (c *storeCheck) read(space, from string) (got []record, _ error) {
	err := c.store.Scan(space, from, func(key string, value []byte) bool {
		got = append(got, record{key, string(value)})
		return true
	})
	if err != nil {
		return nil, fmt.Errorf("Scan(%q, %q): %w", space, from, err)
	}
	return got, nil
}

func (c *storeCheck) compare() error {
	for _, space := range slices.Sorted(maps.Keys(c.want)) {
		if err := c.compareFrom(space, ""); err != nil {
			return err
		}
	}
	return nil
}

func (c *storeCheck) compareFrom(space, from string) error {
	got, err := c.read(space, from)
	if err != nil {
		return err
	}
	var want []record
	for _, key := range slices.Sorted(maps.Keys(c.want[space])) {
		if key >= from {
			want = append(want, record{key, c.want[space][key]})
		}
	}
	for i := range max(len(got), len(want)) {
		if i >= min(len(got), len(want)) || got[i] != want[i] {
			return fmt.Errorf("Scan(%q, %q) gave %s as record %d; want %s", space, from, describe(got, i), i+1, describe(want, i))
		}
	}
	return nil
}

func describe(records []record, i int) string {
	if i >= len(records) {
		return "nothing"
	}
	return fmt.Sprintf("%.40q = %.40q (%d bytes)", records[i].key, records[i].value, len(records[i].value))
}

func (c *storeCheck) beginsEmpty() error {
	return c.write(sluice.Change{Space: "keys", Key: "absent"})
}

func (c *storeCheck) ordersKeys() error {
	// Collations, C strings, UTF-8 columns and LIKE patterns each spoil some of these.
	keys := []string{"b", "a", "B", "a ", "a\x00", "a\x00b", "ab", "a%", "a_", "a/b", "10", "9", "é", "\xff", "\xfe\xff", "\x00", strings.Repeat("k", 2048)}
	var changes []sluice.Change
	for i, key := range keys {
		changes = append(changes, put("keys", key, strconv.Itoa(i)))
	}
	if err := c.write(changes...); err != nil {
		return err
	}
	for _, from := range append(keys, "aa", "c", "\xff\xff") {
		if err := c.compareFrom("keys", from); err != nil {
			return err
		}
	}
	return nil
}

func (c *storeCheck) stops() error {
	visits := 0
	if err := c.store.Scan("keys", "", func(string, []byte) bool { visits++; return visits < 2 }); err != nil {
		return fmt.Errorf("Scan: %w", err)
	}
	if visits != 2 {
		return fmt.Errorf("visit was called %d times, though its second call returned false", visits)
	}
	return nil
}

// separatesSpaces uses names that collide if a space and a key are joined into one.
func (c *storeCheck) separatesSpaces() error {
	changes := []sluice.Change{put("S", "k", "upper"), put(`cache/"a b"/c`, "k", "quoted")}
	for _, joint := range []string{"", "/", ":", " ", ".", "|", "\x00"} {
		changes = append(changes, put("s", "t"+joint+"k", "short"+joint), put("s"+joint+"t", "k", "long"+joint))
	}
	return c.write(append(changes, put("s", "k", "lower"))...)
}

func (c *storeCheck) keepsValues() error {
	every := make([]byte, 256)
	for i := range every {
		every[i] = byte(i)
	}
	return c.write(put("values", "empty", ""), put("values", "every byte", string(every)), put("values", "1 MiB", strings.Repeat(string(every), 4096)))
}

func (c *storeCheck) appliesInOrder() error {
	remove := func(key string) sluice.Change { return sluice.Change{Space: "order", Key: key} }
	for _, changes := range [][]sluice.Change{
		{put("order", "a", "1"), put("order", "b", "1"), put("order", "c", "1")},
		nil,
		{put("order", "a", "2"), remove("b")},
		{put("order", "a", "3"), put("order", "a", "4"), remove("c"), put("order", "c", "2"), put("order", "d", "1"), remove("d")},
		{{Space: "values", Key: "1 MiB"}},
	} {
		if err := c.write(changes...); err != nil {
			return err
		}
	}
	return nil
}

// takesMany writes more than a cache does at once, and more than a page of most databases' results.
func (c *storeCheck) takesMany() error {
	var changes []sluice.Change
	for i := range 2500 {
		changes = append(changes, put("many", strconv.Itoa(i), "v"))
	}
	return c.write(changes...)
}

// failsWhole tries the one change that a store may refuse.
func (c *storeCheck) failsWhole() error {
	if c.store.Write([]sluice.Change{put("order", "a", "refused"), put("refused", "", "v"), put("order", "z", "refused")}) == nil {
		c.expect(put("order", "a", "refused"), put("order", "z", "refused"))
	}
	return c.compare()
}

// isConcurrent has each writer raise two records together, the lower key first. Even a
// scan that is no snapshot can find the higher one behind only if a write came in parts.
func (c *storeCheck) isConcurrent() error {
	const writers, rounds = 4, 20
	pair := func(space string, round int) []sluice.Change {
		value := fmt.Sprintf("%02d", round)
		return []sluice.Change{put(space, "a", value), put(space, "b", value)}
	}
	errs := make([]error, 2*writers)
	var group sync.WaitGroup
	for w := range writers {
		space, done := fmt.Sprint("writer ", w), make(chan struct{})
		c.expect(pair(space, rounds)...)
		group.Go(func() {
			defer close(done)
			for round := 1; round <= rounds && errs[w] == nil; round++ {
				errs[w] = c.store.Write(pair(space, round))
			}
		})
		group.Go(func() { errs[writers+w] = c.watchPair(space, done) })
	}
	group.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return c.compare()
}

func (c *storeCheck) watchPair(space string, done <-chan struct{}) error {
	for {
		got, err := c.read(space, "")
		if err != nil {
			return err
		}
		if len(got) == 1 && got[0].key == "a" || len(got) == 2 && got[1].value < got[0].value {
			return fmt.Errorf("Scan(%q) saw part of a Write: %s, and then %s", space, describe(got, 0), describe(got, 1))
		}
		select {
		case <-done:
			return nil
		case <-time.After(100 * time.Microsecond): // so that a bubble's clock can move
		}
	}
}
