//! A device file's expressions, over the signals of a whole bench, for checks.

use flatbridge_models::{SignalId, SignalKind, SignalSpec, Signals, Time};

use super::description::{Kind, Variable};
use super::expression::{Expression, Leaf};
use super::grammar::Scope;
use super::scanner::{Measure, Parsed, parse_error};

#[derive(Clone)]
pub struct Formula(Expression);

fn kind_of(spec: &SignalSpec) -> Kind {
    match &spec.kind {
        SignalKind::Bool => Kind::Flag,
        SignalKind::Choice(words) => Kind::Words(words.iter().cloned().zip((0..).map(f64::from)).collect()),
        _ => Kind::Real { unit: spec.unit.clone(), labels: spec.labels.clone() },
    }
}

impl Formula {
    /// `signals` are the bench's, in the order of their ids.
    pub fn parse(text: &str, signals: &[SignalSpec]) -> Parsed<Self> {
        let mut scope = Scope::default();
        for spec in signals {
            scope.description.add(Variable::new(&spec.name, kind_of(spec), 0..0));
            if !spec.unit.is_empty()
                && !scope.own_units.contains(&spec.unit)
                && Measure::known(&spec.unit, &spec.unit).is_none()
            {
                scope.own_units.push(spec.unit.clone());
            }
        }
        let expression = scope.expression(text, None).map_err(|mut error| {
            if error.fix.contains("[signals]") {
                error.fix = "`signals` lists the names".into();
            }
            error
        })?;
        if let Some(unknown) = scope.description.externals.first() {
            let nearest =
                flatbridge_models::suggest::nearest(&unknown.name, signals.iter().map(|it| &*it.name));
            let fix = nearest.map_or("name one signal".into(), |name| format!("did you mean `{name}`?"));
            return parse_error(format!("there is no signal `{}`", unknown.name), fix);
        }
        if expression.leaves().iter().any(|leaf| matches!(leaf, Leaf::Uptime | Leaf::Running)) {
            return parse_error(
                "`uptime` and `running` are a device's own",
                "use `time`, or a unit's signal",
            );
        }
        Ok(Self(expression))
    }

    pub fn signals(&self) -> Vec<SignalId> {
        self.0.leaves().into_iter().filter_map(Leaf::signal).map(SignalId).collect()
    }

    pub fn constant(&self) -> Option<f64> {
        self.0.constant()
    }

    /// The signal, if it is nothing more.
    pub fn lone_signal(&self) -> Option<SignalId> {
        if let Expression::Leaf(leaf) = self.0 { leaf.signal().map(SignalId) } else { None }
    }

    pub fn evaluate(&self, time: Time, signals: &Signals) -> f64 {
        self.0.evaluate(&|leaf| match leaf {
            Leaf::Signal(signal) => signals.get(SignalId(signal)),
            Leaf::Reported(signal) => signals.reported(SignalId(signal)),
            _ => time.seconds(),
        })
    }
}
