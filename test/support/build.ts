import { execa } from 'execa';

// Tests run the bundle that users run, so it must be as new as the source.
export default async function build() {
  await execa('node', ['scripts/build.mjs'], { stdio: 'inherit' });
}
