// Package child prepares and runs the program that pacer exec wraps.
package child

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/pacer/pacer/cmd/pacer/internal/baseurl"
)

// A variable is one that an SDK takes its base URL from.
type variable struct {
	name     string
	fallback string // where the SDK goes without it; empty if it has no default

	// outranks lists settings that some clients ignore once this variable is set.
	// To give it its default would take their keys to another provider.
	outranks []string
}

var variables = []variable{
	{"OPENAI_BASE_URL", "https://api.openai.com/v1", []string{"OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"}},
	{"ANTHROPIC_BASE_URL", "https://api.anthropic.com", []string{"ANTHROPIC_API_BASE", "ANTHROPIC_API_URL", "ANTHROPIC_PROFILE"}},
	{"GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com", nil},
	{name: "OPENAI_API_BASE"},
	{name: "AZURE_OPENAI_ENDPOINT"},
	{name: "ANTHROPIC_API_BASE"},
	{name: "ANTHROPIC_API_URL"},
}

// A Route is a variable that gets a listener of its own.
type Route struct {
	Variable string
	Base     *url.URL // where it led before
}

// Setting returns the variable as NAME=value, leading to the listener at addr.
// Any path, query and password stay in it, so the SDK sends just what it did
// before, and the proxy needs to know only the origin.
func (r Route) Setting(addr string) string {
	local := *r.Base
	local.Scheme, local.Host = "http", addr
	return r.Variable + "=" + local.String()
}

// Routes finds where the SDKs' variables lead in this process's environment,
// along with those that the user named as NAME or NAME=URL. The notes say which
// variables it is not safe to set.
func Routes(named []string) (routes []Route, notes []string, err error) {
	known := slices.Clone(variables)
	values := map[string]string{}
	for _, v := range known {
		values[v.name] = getenv(v.name)
	}
	for _, arg := range named {
		name, value, err := parseNamed(arg)
		if err != nil {
			return nil, nil, err
		}
		if _, ok := values[name]; !ok {
			known = append(known, variable{name: name})
		}
		values[name] = value
	}

	files := dotenvFiles()
	for _, v := range known {
		value := values[v.name]
		if value == "" {
			if v.fallback == "" {
				continue
			}
			if rival := v.rival(values, files); rival != "" {
				notes = append(notes, fmt.Sprintf("%s is left unset because %s; to pace the calls that use it, add --env %[1]s=URL", v.name, rival))
				continue
			}
			value = v.fallback
		}
		base, err := baseurl.Parse(value)
		if err != nil {
			return nil, nil, fmt.Errorf("%s %w", v.name, err)
		}
		routes = append(routes, Route{v.name, base})
	}
	return routes, notes, nil
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func parseNamed(arg string) (name, value string, err error) {
	name, value, given := strings.Cut(arg, "=")
	if !variableName.MatchString(name) {
		return "", "", errors.New("--env takes NAME or NAME=URL, such as GROQ_BASE_URL=https://api.groq.com")
	}
	if !given {
		value = getenv(name)
	}
	if value == "" {
		return "", "", fmt.Errorf("--env %s has no value; say where it leads with --env %[1]s=URL", name)
	}
	return name, value, nil
}

// rival names a setting that would lose its effect if v were set, or returns "".
func (v variable) rival(values map[string]string, files []dotenv) string {
	for _, name := range v.outranks {
		if values[name] != "" || getenv(name) != "" {
			return name + " is set"
		}
	}
	for _, file := range files {
		for _, name := range file.names {
			if name == v.name || slices.Contains(v.outranks, name) {
				return file.path + " sets " + name
			}
		}
	}
	return ""
}

// ProxyExemptions returns the settings that keep the child's calls to host away
// from its HTTP proxy, which could not reach our listeners and would see its keys.
func ProxyExemptions(host string) []string {
	// Where there is no such variable, NO_PROXY alone would make Python ignore the
	// system's proxy settings.
	proxies := []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"}
	if !slices.ContainsFunc(proxies, func(name string) bool { return getenv(name) != "" }) {
		return nil
	}
	// Clients differ in which spelling they read first, so both get the whole list.
	extend := func(list string) string {
		if list == "*" {
			return list
		}
		return strings.TrimPrefix(list+","+host, ",")
	}
	upper, lower := getenv("NO_PROXY"), getenv("no_proxy")
	return []string{"NO_PROXY=" + extend(cmp.Or(upper, lower)), "no_proxy=" + extend(cmp.Or(lower, upper))}
}
