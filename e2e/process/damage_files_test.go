package process

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const damageBlockSize = 512

// fileDamages give the new content of a file that is not empty. "deleted" has no function.
var fileDamages = map[string]func(content []byte, rng *rand.Rand) []byte{
	"deleted":   nil,
	"emptied":   func([]byte, *rand.Rand) []byte { return nil },
	"truncated": truncateContent,
	"zeroed": func(content []byte, rng *rand.Rand) []byte {
		start := rng.IntN(len(content)) / damageBlockSize * damageBlockSize
		clear(content[start:min(start+damageBlockSize, len(content))])
		return content
	},
	"flipped": flipContentBit,
}

// findBatchStarts returns the position of each record batch, or nothing if content does not consist of batches.
func findBatchStarts(content []byte) (starts []int) {
	const lengthEnd, magicPosition = 12, 16
	for position := 0; position < len(content); {
		if position+magicPosition >= len(content) || content[position+magicPosition] != 2 {
			return nil
		}
		starts = append(starts, position)
		position += lengthEnd + int(binary.BigEndian.Uint32(content[position+lengthEnd-4:]))
	}
	return starts
}

// truncateContent cuts half of the files of batches between two batches, which leaves no checksum to fail.
func truncateContent(content []byte, rng *rand.Rand) []byte {
	if starts := findBatchStarts(content); len(starts) > 1 && rng.IntN(2) == 0 {
		return content[:starts[1+rng.IntN(len(starts)-1)]]
	}
	return content[:rng.IntN(len(content))]
}

// flipContentBit aims half of its flips in a file of batches at the base offset, length or leader epoch, which no CRC covers.
func flipContentBit(content []byte, rng *rand.Rand) []byte {
	position := rng.IntN(len(content))
	if starts := findBatchStarts(content); len(starts) > 0 && rng.IntN(2) == 0 {
		position = starts[rng.IntN(len(starts))] + []int{3, 7, 11, 15}[rng.IntN(4)]
	}
	content[position] ^= 1 << rng.IntN(8)
	return content
}

var digitsPattern = regexp.MustCompile(`\d+`)

// classifyFiles maps each kind of file below dir to a path. A kind is a name with N for its numbers, and where several
// files share one, the first, a middle and the last are a kind each. It skips the directories that isSkipped accepts.
func classifyFiles(t *testing.T, dir string, isSkipped func(name string) bool) map[string]string {
	pathsByPattern := map[string][]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist): // A running node has deleted it.
			return nil
		case err != nil:
			return err
		case entry.IsDir() && path != dir && isSkipped(entry.Name()):
			return fs.SkipDir
		case !entry.IsDir():
			pattern := digitsPattern.ReplaceAllString(strings.TrimPrefix(path, dir+"/"), "N")
			pathsByPattern[pattern] = append(pathsByPattern[pattern], path)
		}
		return nil
	}))
	kinds := map[string]string{}
	for pattern, paths := range pathsByPattern {
		kinds["last "+pattern] = paths[len(paths)-1]
		if len(paths) > 1 {
			kinds["first "+pattern] = paths[0]
		}
		if len(paths) > 2 {
			kinds["middle "+pattern] = paths[len(paths)/2]
		}
	}
	return kinds
}

// damageCase is one damage to one file.
type damageCase struct{ role, kind, damage, path string }

func (c damageCase) String() string { return fmt.Sprintf("%s: %s %s", c.role, c.kind, c.damage) }

// casePicker hands out each combination of role, kind of file and damage once, in a seeded order.
type casePicker struct {
	rng    *rand.Rand
	picked map[string]bool
}

// damageOneFile applies a case that has not been picked yet to one of kinds. It returns false if there is none.
// beforeDamage sees the files as they were.
func (p casePicker) damageOneFile(t *testing.T, role string, kinds map[string]string, beforeDamage func(damageCase)) (damageCase, bool) {
	var cases []damageCase
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		for _, damage := range slices.Sorted(maps.Keys(fileDamages)) {
			cases = append(cases, damageCase{role, kind, damage, kinds[kind]})
		}
	}
	p.rng.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	for _, candidate := range cases {
		if p.picked[candidate.String()] {
			continue
		}
		beforeDamage(candidate)
		isChanged, err := damageFile(candidate.path, fileDamages[candidate.damage], p.rng)
		if !errors.Is(err, fs.ErrNotExist) {
			must(t, err)
		}
		if isChanged {
			p.picked[candidate.String()] = true
			return candidate, true
		}
	}
	return damageCase{}, false
}

// damageFile writes in place and only the bytes that differ, so that a running node keeps the inode and its later writes.
func damageFile(path string, damage func([]byte, *rand.Rand) []byte, rng *rand.Rand) (isChanged bool, err error) {
	if damage == nil {
		err := os.Remove(path)
		return err == nil, err
	}
	original, err := os.ReadFile(path)
	if err != nil || len(original) == 0 {
		return false, err
	}
	damaged := damage(slices.Clone(original), rng)
	if len(damaged) < len(original) {
		return true, os.Truncate(path, int64(len(damaged)))
	}
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	for position := range damaged {
		if damaged[position] != original[position] {
			isChanged = true
			if _, err := file.WriteAt(damaged[position:position+1], int64(position)); err != nil {
				return true, err
			}
		}
	}
	return isChanged, nil
}
