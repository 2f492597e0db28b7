package report

import (
	"image/color"
	"io"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/pacer/pacer/bench/internal/trial"
)

// Plottable returns, for each scenario, the rows whose first seed has a series.
func Plottable(rows []Row) [][]Row {
	return groups(slices.DeleteFunc(slices.Clone(rows), func(r Row) bool { return len(r.Results[0].Series) == 0 }), byScenario)
}

// A measure is one row of panels.
type measure struct {
	label  string
	colour color.Color
	of     func(trial.Point) (value float64, known bool)
}

var measures = []measure{
	{"quota used, %", color.RGBA{0x00, 0x72, 0xb2, 0xff}, func(p trial.Point) (float64, bool) { return p.Used, true }},
	{"bucket level, %", color.RGBA{0x00, 0x9e, 0x73, 0xff}, func(p trial.Point) (float64, bool) {
		if p.Level == nil {
			return 0, false
		}
		return *p.Level, true
	}},
	{"429s so far", color.RGBA{0xd5, 0x5e, 0x00, 0xff}, func(p trial.Point) (float64, bool) { return float64(p.Refusals), true }},
}

// Plot draws one scenario as SVG: a column for each client, on shared scales, with
// quota used, the binding limit's level and 429s over time.
func Plot(w io.Writer, rivals []Row) error {
	var grid [][]*plot.Plot
	for _, m := range measures {
		panels, err := m.panels(rivals)
		if err != nil {
			return err
		}
		if panels != nil {
			grid = append(grid, panels)
		}
	}
	for i, r := range rivals {
		grid[0][i].Title.Text = r.Client + "\n" + speed.cell(r.Results[:1]) + "% speed, " + lost.cell(r.Results[:1]) + " lost"
		grid[len(grid)-1][i].X.Label.Text = "minutes"
	}

	const panelWidth, panelHeight, pad = 150, 125, 8
	svg := vgsvg.New(vg.Length(40+panelWidth*len(rivals)), vg.Length(50+panelHeight*len(grid)))
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	tiles := draw.Tiles{Rows: len(grid), Cols: len(rivals), PadX: pad, PadY: pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	for i, canvases := range plot.Align(grid, tiles, page) {
		for j, canvas := range canvases {
			grid[i][j].Draw(canvas)
		}
	}
	_, err := svg.WriteTo(w)
	return err
}

// panels returns one for each client, or none if the measure is unknown.
func (m measure) panels(rivals []Row) ([]*plot.Plot, error) {
	var panels []*plot.Plot
	end, low, high := 0.0, 0.0, 10.0
	for _, r := range rivals {
		var points plotter.XYs
		for _, p := range r.Results[0].Series {
			if y, known := m.of(p); known {
				points = append(points, plotter.XY{X: p.At / 60, Y: y})
				end, low, high = max(end, p.At/60), min(low, y), max(high, y)
			}
		}
		if points == nil {
			return nil, nil
		}
		line, err := plotter.NewLine(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = m.colour, 1.2
		panels = append(panels, newPanel(line))
	}
	for _, p := range panels {
		p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, end, low, high
	}
	panels[0].Y.Label.Text = m.label
	return panels, nil
}

func newPanel(line *plotter.Line) *plot.Plot {
	p := plot.New()
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Color = color.Gray{0xe0}, nil
	p.Add(grid, line)
	for _, style := range []*draw.TextStyle{&p.Title.TextStyle, &p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label} {
		style.Font.Variant, style.Font.Size = "Sans", 10
	}
	return p
}
