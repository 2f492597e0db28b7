package child

import (
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// dotenv is a file of settings that the child may load. Loaders skip variables
// that are already set, and whether the child has a loader cannot be known, so
// neither the file's value nor the default is safe.
type dotenv struct {
	path  string
	names []string
}

// dotenvFiles looks in the working directory and those above it, as loaders do.
func dotenvFiles() (files []dotenv) {
	dir, _ := os.Getwd()
	for previous := ""; dir != previous; previous, dir = dir, filepath.Dir(dir) {
		for _, name := range []string{".env", ".env.local"} {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
				continue // often a Python environment, sometimes a pipe
			}
			text, _ := os.ReadFile(path) // what we cannot read, the child cannot load
			text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
			files = append(files, dotenv{path, assignedNames(string(text))})
		}
	}
	return files
}

// assignment allows for python-dotenv's quoted names, and for the colon of Node's dotenv.
var assignment = regexp.MustCompile(`(?m)^[ \t]*(?:export[ \t]+)?'?(\w+)'?[ \t]*[=:][ \t]*["']?[^\s"'#]`)

// assignedNames returns the variables to which text gives a value.
func assignedNames(text string) (names []string) {
	for _, match := range assignment.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}
