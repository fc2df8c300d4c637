// SPDX-License-Identifier: GPL-2.0-only
/*
 * Wires for the lab: an SPI controller (bus 10) joined to an SPI target (bus 11), two I2C adapters joined
 * likewise, three GPIO outputs, each joined to the next line, and a PWM channel that goes nowhere. Linux's own spidev, i2c-dev,
 * EEPROM backend, GPIO character device and PWM sysfs run on top.
 *
 * Unlike the rest of flatbridge this file is under the GPL, version 2, since it is a kernel module. It is
 * for tests alone and is in no package.
 */

#include <linux/gpio/driver.h>
#include <linux/i2c.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/pwm.h>
#include <linux/spi/spi.h>

#define CONTROLLER_BUS 10
#define TARGET_BUS 11
#define JUMPERS 3

static DEFINE_MUTEX(wires);

static struct spi_controller *spi_target;
static struct spi_transfer *armed;
static unsigned int clocked;

static int target_transfer(struct spi_controller *ctlr, struct spi_device *spi, struct spi_transfer *transfer)
{
	guard(mutex)(&wires);
	armed = transfer;
	clocked = 0;
	return 1; /* in progress, until the controller has clocked all of it */
}

static int target_abort(struct spi_controller *ctlr)
{
	guard(mutex)(&wires);
	armed = NULL;
	return 0;
}

static void target_interrupted(struct spi_controller *ctlr, struct spi_message *message)
{
	target_abort(ctlr);
}

/* As real targets do, it finishes on its byte count and knows nothing of chip select. */
static u8 exchange(u8 mosi)
{
	u8 miso;

	if (!armed)
		return 0xFF;
	miso = armed->tx_buf ? ((const u8 *)armed->tx_buf)[clocked] : 0;
	if (armed->rx_buf)
		((u8 *)armed->rx_buf)[clocked] = mosi;
	if (++clocked == armed->len) {
		armed = NULL;
		spi_finalize_current_transfer(spi_target);
	}
	return miso;
}

static int controller_transfer(struct spi_controller *ctlr, struct spi_device *spi, struct spi_transfer *transfer)
{
	guard(mutex)(&wires);
	for (unsigned int i = 0; i < transfer->len; i++) {
		u8 miso = exchange(transfer->tx_buf ? ((const u8 *)transfer->tx_buf)[i] : 0);

		if (transfer->rx_buf)
			((u8 *)transfer->rx_buf)[i] = miso;
	}
	return 0;
}

static int add_spi(struct spi_controller *ctlr, int bus)
{
	struct spi_board_info spidev = { .modalias = "dh2228fv", .max_speed_hz = 50000000 };

	ctlr->bus_num = bus;
	ctlr->num_chipselect = 1;
	ctlr->mode_bits = SPI_CPOL | SPI_CPHA;
	return spi_register_controller(ctlr) ?: spi_new_device(ctlr, &spidev) ? 0 : -ENODEV;
}

static struct i2c_client *i2c_targets[128];

static int set_i2c_target(u16 address, struct i2c_client *client)
{
	guard(mutex)(&wires);
	i2c_targets[address & 0x7F] = client;
	return 0;
}

static int add_i2c_target(struct i2c_client *client)
{
	return set_i2c_target(client->addr, client);
}

static int remove_i2c_target(struct i2c_client *client)
{
	return set_i2c_target(client->addr, NULL);
}

static void deliver(struct i2c_client *target, struct i2c_msg *message)
{
	u8 byte = 0;

	if (message->flags & I2C_M_RD) {
		i2c_slave_event(target, I2C_SLAVE_READ_REQUESTED, &byte);
		for (int i = 0; i < message->len; i++) {
			message->buf[i] = byte;
			i2c_slave_event(target, I2C_SLAVE_READ_PROCESSED, &byte);
		}
	} else {
		i2c_slave_event(target, I2C_SLAVE_WRITE_REQUESTED, &byte);
		for (int i = 0; i < message->len; i++)
			i2c_slave_event(target, I2C_SLAVE_WRITE_RECEIVED, &message->buf[i]);
	}
}

static int i2c_transfer_to_target(struct i2c_adapter *adapter, struct i2c_msg *messages, int count)
{
	struct i2c_client *target = NULL;
	u8 unused;

	guard(mutex)(&wires);
	for (int i = 0; i < count; i++) {
		target = i2c_targets[messages[i].addr & 0x7F];
		if (!target)
			return -ENXIO;
		deliver(target, &messages[i]);
	}
	if (target)
		i2c_slave_event(target, I2C_SLAVE_STOP, &unused);
	return count;
}

static u32 i2c_abilities(struct i2c_adapter *adapter)
{
	return I2C_FUNC_I2C | I2C_FUNC_SMBUS_EMUL | (adapter->algo->reg_target ? I2C_FUNC_SLAVE : 0);
}

static const struct i2c_algorithm as_controller = { .xfer = i2c_transfer_to_target, .functionality = i2c_abilities };
static const struct i2c_algorithm as_target = {
	.reg_target = add_i2c_target,
	.unreg_target = remove_i2c_target,
	.functionality = i2c_abilities,
};
static struct i2c_adapter i2c_controller = { .name = "lab controller", .nr = CONTROLLER_BUS, .algo = &as_controller };
static struct i2c_adapter i2c_target = { .name = "lab target", .nr = TARGET_BUS, .algo = &as_target };

static int jumper_first_irq;
static int jumper_levels[JUMPERS];
static unsigned long jumpers_unmasked;

static void jumper_mask(struct irq_data *data)
{
	clear_bit(data->irq - jumper_first_irq, &jumpers_unmasked);
}

static void jumper_unmask(struct irq_data *data)
{
	set_bit(data->irq - jumper_first_irq, &jumpers_unmasked);
}

static int jumper_set_type(struct irq_data *data, unsigned int type)
{
	return type & ~IRQ_TYPE_EDGE_BOTH ? -EINVAL : IRQ_SET_MASK_OK;
}

/* Linux's irq_sim will not do: it follows a null pointer when two CPUs raise its interrupts at once. */
static const struct irq_chip jumper_interrupts = {
	.name = "jumper",
	.irq_mask = jumper_mask,
	.irq_unmask = jumper_unmask,
	.irq_set_type = jumper_set_type,
};

static int jumper_get(struct gpio_chip *chip, unsigned int line)
{
	return READ_ONCE(jumper_levels[line / 2]);
}

static void jumper_set(struct gpio_chip *chip, unsigned int line, int level)
{
	unsigned int irq = jumper_first_irq + line / 2;

	if (xchg(&jumper_levels[line / 2], level) != level && test_bit(line / 2, &jumpers_unmasked) &&
	    irq_get_trigger_type(irq) & (level ? IRQ_TYPE_EDGE_RISING : IRQ_TYPE_EDGE_FALLING))
		generic_handle_irq_safe(irq);
}

static int jumper_output(struct gpio_chip *chip, unsigned int line, int level)
{
	jumper_set(chip, line, level);
	return 0;
}

static int jumper_input(struct gpio_chip *chip, unsigned int line)
{
	return 0;
}

static int jumper_irq(struct gpio_chip *chip, unsigned int line)
{
	return jumper_first_irq + line / 2;
}

static struct gpio_chip jumper = {
	.label = "jumper",
	.base = -1,
	.ngpio = 2 * JUMPERS,
	.can_sleep = true,
	.get = jumper_get,
	.set = jumper_set,
	.direction_output = jumper_output,
	.direction_input = jumper_input,
	.to_irq = jumper_irq,
};

static int pwm_accept(struct pwm_chip *chip, struct pwm_device *pwm, const struct pwm_state *state)
{
	return 0;
}

static const struct pwm_ops pwm_ops = { .apply = pwm_accept };

/* The guest powers off when the tests end, so nothing is ever undone. */
static int __init lab_wires_init(void)
{
	struct platform_device *parent = platform_device_register_simple("lab-wires", -1, NULL, 0);
	struct spi_controller *controller;
	struct pwm_chip *pwm;

	if (IS_ERR(parent))
		return PTR_ERR(parent);
	controller = spi_alloc_host(&parent->dev, 0);
	spi_target = spi_alloc_target(&parent->dev, 0);
	pwm = pwmchip_alloc(&parent->dev, 1, 0);
	jumper_first_irq = irq_alloc_descs(-1, 1, JUMPERS, NUMA_NO_NODE);
	if (!controller || !spi_target || IS_ERR(pwm) || jumper_first_irq < 0)
		return -ENOMEM;
	for (int irq = jumper_first_irq; irq < jumper_first_irq + JUMPERS; irq++) {
		irq_set_chip_and_handler(irq, &jumper_interrupts, handle_simple_irq);
		irq_modify_status(irq, IRQ_NOREQUEST | IRQ_NOAUTOEN, IRQ_NOPROBE);
	}

	controller->transfer_one = controller_transfer;
	spi_target->transfer_one = target_transfer;
	spi_target->target_abort = target_abort;
	spi_target->handle_err = target_interrupted;
	pwm->ops = &pwm_ops;
	return add_spi(controller, CONTROLLER_BUS) ?: add_spi(spi_target, TARGET_BUS) ?:
	       i2c_add_numbered_adapter(&i2c_controller) ?: i2c_add_numbered_adapter(&i2c_target) ?:
	       pwmchip_add(pwm) ?: gpiochip_add_data(&jumper, NULL);
}
module_init(lab_wires_init);

MODULE_DESCRIPTION("SPI, I2C, GPIO and PWM wires for flatbridge's lab");
MODULE_LICENSE("GPL");
